//! Mappings, their pages and guards, and the kernel's limits on them.

use std::ffi::c_int;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::{fs, io};

const MADV_GUARD_INSTALL: c_int = 102;
const MADV_GUARD_REMOVE: c_int = 103;

pub(crate) static PAGE: LazyLock<usize> =
    // SAFETY: `sysconf` has no preconditions.
    LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);

/// The pages of a range that are in memory.
#[derive(Default)]
pub(crate) struct Resident {
    pub(crate) bytes: usize,
    /// The start of the lowest such page.
    pub(crate) lowest: Option<usize>,
}

/// Asks the kernel which of these whole pages are in memory. Unmapped ones are not.
pub(crate) fn resident(pages: Range<usize>) -> Resident {
    let (mut found, mut flags) = (Resident::default(), [0_u8; 256]);
    for start in pages.clone().step_by(flags.len() * *PAGE) {
        let count = flags.len().min((pages.end - start) / *PAGE);
        // SAFETY: the kernel writes one byte for each of `count` pages, and reads no memory.
        if unsafe { libc::mincore(start as *mut _, count * *PAGE, flags.as_mut_ptr()) } == 0 {
            for (index, _) in flags[..count].iter().enumerate().filter(|(_, flag)| *flag & 1 == 1) {
                found.bytes += *PAGE;
                found.lowest.get_or_insert(start + index * *PAGE);
            }
        }
    }
    found
}

/// Whether anything is mapped at this page.
pub(crate) fn is_mapped(page: usize) -> bool {
    // SAFETY: the kernel writes one byte, and reads no memory.
    unsafe { libc::mincore(page as *mut _, *PAGE, &mut 0) == 0 }
}

/// The whole pages that lie within `range`.
pub(crate) fn pages_within(range: Range<usize>) -> Range<usize> {
    let start = range.start.next_multiple_of(*PAGE);
    start..(range.end / *PAGE * *PAGE).max(start)
}

/// Maps zeroed memory that stays for the life of the process, and never takes huge pages.
pub(super) fn map(bytes: usize) -> io::Result<NonNull<u8>> {
    map_with(bytes, libc::PROT_READ | libc::PROT_WRITE)
}

fn map_with(bytes: usize, protection: c_int) -> io::Result<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
    // SAFETY: the mapping is new, at an address of the kernel's choice.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, protection, flags, -1, 0) };
    NonNull::new(start.cast())
        .filter(|_| start != libc::MAP_FAILED)
        .ok_or_else(io::Error::last_os_error)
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

/// Makes whole pages fault without splitting their mapping, if the kernel can (Linux 6.13).
///
/// # Safety
///
/// Nothing may use them, or depend on what they hold.
pub(crate) unsafe fn install_guard(pages: Range<usize>) -> bool {
    // An emulator accepts any advice, and acts on none that it does not know.
    // SAFETY: the range is empty.
    static IS_HEARD: LazyLock<bool> = LazyLock::new(|| !unsafe { advise(0..0, c_int::MAX) });
    // SAFETY: passed on to the caller.
    *IS_HEARD && unsafe { advise(pages, MADV_GUARD_INSTALL) }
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

/// Makes a page readable and writable, or neither.
///
/// # Safety
///
/// The caller must own the page.
pub(crate) unsafe fn set_accessible(page: usize, accessible: bool) -> io::Result<()> {
    let protection = if accessible { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
    // SAFETY: passed on to the caller.
    match unsafe { libc::mprotect(page as *mut _, *PAGE, protection) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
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
    let start = if writable { map(bytes) } else { map_with(bytes, libc::PROT_NONE) }?;
    // SAFETY: the mapping has just been made, and is never touched.
    unsafe { libc::munmap(start.as_ptr().cast(), bytes) };
    Ok(())
}

pub(crate) fn is_address_space_limited() -> bool {
    limit(libc::RLIMIT_AS as _).rlim_cur != libc::RLIM_INFINITY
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

/// The hard limit on the size of the main thread's stack.
pub(crate) fn main_stack_limit() -> usize {
    usize::try_from(limit(libc::RLIMIT_STACK as _).rlim_max).unwrap_or(usize::MAX)
}

/// Has the C library's allocator give its free pages back to the kernel.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn limit(resource: c_int) -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is valid for writing.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit
}

fn read_number(path: &str) -> Option<usize> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
