//! Which pages of a stack are in memory, and giving them back.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::LazyLock;

pub(super) static PAGE: LazyLock<usize> =
    // SAFETY: `sysconf` has no preconditions.
    LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);

#[derive(Default)]
pub(super) struct Resident {
    pub(super) bytes: usize,
    /// The start of the lowest such page.
    pub(super) lowest: Option<usize>,
}

/// Asks the kernel which of these whole pages are in memory. Unmapped ones are not.
pub(super) fn resident(pages: Range<usize>) -> Resident {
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
pub(super) fn is_mapped(page: usize) -> bool {
    // SAFETY: the kernel writes one byte, and reads no memory.
    unsafe { libc::mincore(page as *mut _, *PAGE, &mut 0) == 0 }
}

/// The whole pages from `range.start` that lie below `range.end`.
pub(super) fn within(range: Range<usize>) -> Range<usize> {
    range.start..(range.end / *PAGE * *PAGE).max(range.start)
}

/// # Safety
///
/// Nothing may depend on what `advice` does away with in `pages`.
pub(super) unsafe fn advise(pages: Range<usize>, advice: c_int) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { libc::madvise(pages.start as *mut libc::c_void, pages.len(), advice) == 0 }
}
