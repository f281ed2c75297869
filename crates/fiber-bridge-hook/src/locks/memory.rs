//! What kind of memory a futex lies in, which is all that tells whose it is.

use std::ffi::c_void;
use std::ops::Range;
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
    segment_at(address, libc::PT_LOAD).is_some()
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
