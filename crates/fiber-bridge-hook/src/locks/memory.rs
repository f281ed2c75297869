//! What kind of memory a lock lies in, and whose code is waiting for it. Nothing else tells whose
//! lock it is. None of this allocates.

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::{ptr, slice};

use libc::{Elf64_Phdr, c_int, dl_phdr_info};

thread_local!(static LANDMARK: u8 = const { 0 });

/// Whether `address` is in one of the caller's last few frames.
pub(super) fn is_in_near_frame(address: usize) -> bool {
    let here = 0_u8;
    address.wrapping_sub((&raw const here).addr()) < 4096
}

/// Whether `address` is that of one of the executable's thread-locals, and the caller's own.
pub(super) fn is_thread_local(address: usize) -> bool {
    /// Where they begin, as seen from the landmark, and their size.
    static BLOCK: LazyLock<(usize, usize)> = LazyLock::new(|| {
        let block = segment_at(landmark(), libc::PT_TLS).unwrap_or_default();
        (block.start.wrapping_sub(landmark()), block.len())
    });
    address.wrapping_sub(landmark().wrapping_add(BLOCK.0)) < BLOCK.1
}

/// Whether `address` is that of a static, which no other process shares.
pub(super) fn is_static(address: usize) -> bool {
    segment_of(address).is_some()
}

/// Whether `address` is that of one of the executable's writable statics.
pub(super) fn is_own_static(address: usize) -> bool {
    static STATICS: LazyLock<Range<usize>> =
        LazyLock::new(|| segment_of((&raw const STATICS).addr()).unwrap_or_default());
    STATICS.contains(&address)
}

/// Whether `address` is known to lie in anonymous memory that no other process shares.
pub(super) fn is_private(address: usize) -> bool {
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHARED: u64 = 1 << 61;
    // SAFETY: the call takes no pointer.
    let page = address / unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut entry = [0; 8];
    let read = |map: File| map.read_exact_at(&mut entry, 8 * page as u64);
    File::open("/proc/self/pagemap").and_then(read).is_ok()
        && u64::from_ne_bytes(entry) & (PRESENT | FILE_OR_SHARED) == PRESENT
}

/// Whether one of the caller's innermost frames is running in `code`.
pub(super) fn is_called_from(code: &Range<usize>) -> bool {
    /// A hook's own take up to half of these, when it is not optimized.
    const FRAMES: usize = 64;
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;

    struct Walk<'a> {
        code: &'a Range<usize>,
        frames: usize,
        is_found: bool,
    }

    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }

    unsafe extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
        // SAFETY: the unwinder describes a frame, and passes the pointer from below on.
        let (address, walk) = unsafe { (_Unwind_GetIP(frame), &mut *walk.cast::<Walk<'_>>()) };
        (walk.is_found, walk.frames) = (walk.code.contains(&address), walk.frames + 1);
        if walk.is_found || walk.frames == FRAMES { STOP } else { GO_ON }
    }

    let mut walk = Walk { code, frames: 0, is_found: false };
    // SAFETY: `visit` takes a pointer to a `Walk`.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.is_found
}

/// The segment of a loaded object which holds `address`.
pub(super) fn segment_of(address: usize) -> Option<Range<usize>> {
    segment_at(address, libc::PT_LOAD)
}

fn landmark() -> usize {
    LANDMARK.with(|landmark| ptr::from_ref(landmark).addr())
}

/// The loaded segment of that kind which holds `address`.
fn segment_at(address: usize, kind: u32) -> Option<Range<usize>> {
    type Search = (usize, u32, Option<Range<usize>>);

    unsafe extern "C" fn visit(object: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: glibc describes a loaded object, and passes the pointer from below on.
        let (object, (address, kind, found)) = unsafe { (&*object, &mut *search.cast::<Search>()) };
        // SAFETY: as above.
        let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let range = |segment: &Elf64_Phdr| {
            let start = match *kind {
                libc::PT_TLS => object.dlpi_tls_data.addr(),
                _ => object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize,
            };
            start..start + segment.p_memsz as usize
        };
        let mut ranges = segments.iter().filter(|segment| segment.p_type == *kind).map(range);
        *found = ranges.find(|range| range.contains(address));
        found.is_some().into()
    }

    let mut search: Search = (address, kind, None);
    // SAFETY: `visit` takes a pointer to a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.2
}
