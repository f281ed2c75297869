//! Sleeping on a word of memory. Both calls reach the kernel, also under hooks.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::poll::timespec;
use crate::sys::critical;
use crate::sys::posix::thread::KeepErrno;

/// Sleeps if `word` holds `expected`, until a wake or for `limit`. It may return early.
pub(in crate::sys) fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    futex(word, libc::FUTEX_WAIT, expected, limit.map(timespec).as_ref());
}

/// Wakes one thread that sleeps on `word`, which may have been freed.
pub(in crate::sys) fn wake_one(word: *const AtomicU32) {
    futex(word, libc::FUTEX_WAKE, 1, None);
}

fn futex(word: *const AtomicU32, operation: i32, value: u32, limit: Option<&libc::timespec>) {
    let (operation, limit) =
        (operation | libc::FUTEX_PRIVATE_FLAG, limit.map_or(ptr::null(), ptr::from_ref));
    let _errno = KeepErrno::new();
    // SAFETY: the kernel checks the word's address and does not write there. The limit is valid.
    critical::section(|| unsafe { libc::syscall(libc::SYS_futex, word, operation, value, limit) });
}
