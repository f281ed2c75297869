//! Guard regions, advice about pages, and the kernel's limits on mappings.

use std::ffi::c_int;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io, ptr};

pub(crate) use crate::sys::posix::memory::*;

const MADV_GUARD_INSTALL: c_int = 102;
const MADV_GUARD_REMOVE: c_int = 103;

/// Maps zeroed memory that stays for the life of the process, and never takes huge pages.
pub(in crate::sys) fn map(bytes: usize) -> io::Result<NonNull<u8>> {
    let start = map_with(bytes, READ_WRITE, libc::MAP_STACK)?;
    // SAFETY: the pages are new. `MAP_STACK` implies this advice only from Linux 6.7 on.
    unsafe { advise(start.addr().get()..start.addr().get() + bytes, libc::MADV_NOHUGEPAGE) };
    Ok(start)
}

/// Has a forked child find zeroes in this page, unless a sandbox or an emulator is in the way.
///
/// # Safety
///
/// The caller must own the page.
pub(in crate::sys) unsafe fn wipe_on_fork(page: usize) {
    // SAFETY: passed on to the caller.
    unsafe { advise(page..page + *PAGE, libc::MADV_WIPEONFORK) };
}

/// Gives whole pages back to the kernel. They read as zero afterwards.
///
/// # Safety
///
/// Nothing may depend on what they hold.
pub(crate) unsafe fn discard(pages: Range<usize>) {
    // SAFETY: passed on to the caller.
    unsafe { advise(pages, libc::MADV_DONTNEED) };
}

/// [`discard`] for several ranges in one call, which may do some or none of them. From Linux 6.16 on,
/// it interrupts the other cores once, and not once for each.
///
/// # Safety
///
/// As for `discard`.
pub(crate) unsafe fn try_discard_all(ranges: impl Iterator<Item = Range<usize>>) {
    const PIDFD_SELF: libc::c_int = -10_000;
    let as_vector =
        |pages: Range<usize>| libc::iovec { iov_base: pages.start as *mut _, iov_len: pages.len() };
    let (ranges, advice) = (Vec::from_iter(ranges.map(as_vector)), libc::MADV_DONTNEED);
    // SAFETY: the call reads the vector. The rest is passed on to the caller.
    unsafe {
        libc::syscall(
            libc::SYS_process_madvise,
            PIDFD_SELF,
            ranges.as_ptr(),
            ranges.len(),
            advice,
            0,
        )
    };
}

/// Makes whole pages fault without splitting their mapping, if the kernel can (Linux 6.13).
///
/// # Safety
///
/// They must be writable. Nothing may use them, or depend on what they hold.
pub(crate) unsafe fn install_guard(pages: Range<usize>) -> bool {
    static HAS_WORKED: AtomicBool = AtomicBool::new(false);
    // SAFETY: passed on to the caller.
    unsafe {
        // An emulator may accept the advice and do nothing. A real guard wipes what it covers.
        if !HAS_WORKED.load(Relaxed) {
            let byte = ptr::with_exposed_provenance_mut::<u8>(pages.start);
            byte.write_volatile(1);
            let was_accepted =
                advise(pages.clone(), MADV_GUARD_INSTALL) && remove_guard(pages.clone());
            if !was_accepted || byte.read_volatile() != 0 {
                return false;
            }
            HAS_WORKED.store(true, Relaxed);
        }
        advise(pages, MADV_GUARD_INSTALL)
    }
}

/// Undoes [`install_guard`].
///
/// # Safety
///
/// Nothing may rely on that guard any more.
pub(crate) unsafe fn remove_guard(pages: Range<usize>) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { advise(pages, MADV_GUARD_REMOVE) }
}

unsafe fn advise(pages: Range<usize>, advice: c_int) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), advice) == 0 }
}

/// Asks the kernel whether it would map `bytes` more. The error is `WouldBlock` if the process
/// locks its memory and may lock no more.
pub(crate) fn probe(bytes: usize) -> io::Result<()> {
    // Only a writable mapping counts against these two limits, but `mlockall` would fill one.
    static IS_STRICT: LazyLock<bool> =
        LazyLock::new(|| read_number("/proc/sys/vm/overcommit_memory") == Some(2));
    let writable = *IS_STRICT || limit(libc::RLIMIT_DATA as _).rlim_cur != libc::RLIM_INFINITY;
    try_map(bytes, if writable { READ_WRITE } else { libc::PROT_NONE })
}

/// The most mappings that a process may have.
pub(crate) fn max_mappings() -> Option<usize> {
    read_number("/proc/sys/vm/max_map_count")
}

/// How many mappings this process has. It reads a line for each.
pub(crate) fn mappings() -> Option<usize> {
    let maps = BufReader::new(fs::File::open("/proc/self/maps").ok()?);
    Some(maps.split(b'\n').map_while(Result::ok).count())
}

/// Has the C library's allocator give its free pages back to the kernel.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn read_number(path: &str) -> Option<usize> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
