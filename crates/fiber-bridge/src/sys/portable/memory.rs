//! Memory. There are no guard regions, so each stack keeps a guard page of its own.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

pub(crate) use crate::sys::posix::memory::*;

pub(in crate::sys) fn map(bytes: usize) -> io::Result<NonNull<u8>> {
    map_with(bytes, READ_WRITE, 0)
}

pub(in crate::sys) unsafe fn wipe_on_fork(_page: usize) {}

/// Maps new pages over the old, because each system's `madvise` may keep those.
///
/// # Safety
///
/// Nothing may depend on what they hold.
pub(crate) unsafe fn discard(pages: Range<usize>) {
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: passed on to the caller.
    unsafe { libc::mmap(pages.start as *mut _, pages.len(), READ_WRITE, flags, -1, 0) };
}

pub(crate) unsafe fn try_discard_all(_ranges: impl Iterator<Item = Range<usize>>) {}

pub(crate) unsafe fn install_guard(_pages: Range<usize>) -> bool {
    false
}

pub(crate) unsafe fn remove_guard(_pages: Range<usize>) -> bool {
    false
}

pub(crate) fn probe(bytes: usize) -> io::Result<()> {
    try_map(bytes, READ_WRITE)
}

/// Neither macOS nor FreeBSD has such a limit.
pub(crate) fn max_mappings() -> Option<usize> {
    Some(usize::MAX)
}

pub(crate) fn mappings() -> Option<usize> {
    None
}

pub(crate) fn trim_heap() {}
