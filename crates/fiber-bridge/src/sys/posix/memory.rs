//! Mappings, their pages, and the limits on them.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

pub(in crate::sys) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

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
        if unsafe { libc::mincore(start as *mut _, count * *PAGE, flags.as_mut_ptr().cast()) } == 0
        {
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

/// Maps zeroed memory. `flags` go beside those that make it private and anonymous.
pub(in crate::sys) fn map_with(
    bytes: usize,
    protection: c_int,
    flags: c_int,
) -> io::Result<NonNull<u8>> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the mapping is new, at an address of the kernel's choice.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, protection, flags, -1, 0) };
    NonNull::new(start.cast())
        .filter(|_| start != libc::MAP_FAILED)
        .ok_or_else(io::Error::last_os_error)
}

/// Makes a mapping with [`map_with`] and gives it back, to learn whether it can be had.
pub(in crate::sys) fn try_map(bytes: usize, protection: c_int) -> io::Result<()> {
    let start = map_with(bytes, protection, 0)?;
    // SAFETY: the mapping has just been made, and is never touched.
    unsafe { libc::munmap(start.as_ptr().cast(), bytes) };
    Ok(())
}

/// Makes a page readable and writable, or neither.
///
/// # Safety
///
/// The caller must own the page.
pub(crate) unsafe fn set_accessible(page: usize, accessible: bool) -> io::Result<()> {
    let protection = if accessible { READ_WRITE } else { libc::PROT_NONE };
    // SAFETY: passed on to the caller.
    match unsafe { libc::mprotect(page as *mut _, *PAGE, protection) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn is_address_space_limited() -> bool {
    limit(libc::RLIMIT_AS as _).rlim_cur != libc::RLIM_INFINITY
}

/// The hard limit on the size of the main thread's stack.
pub(crate) fn main_stack_limit() -> usize {
    usize::try_from(limit(libc::RLIMIT_STACK as _).rlim_max).unwrap_or(usize::MAX)
}

pub(in crate::sys) fn limit(resource: c_int) -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is valid for writing.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit
}
