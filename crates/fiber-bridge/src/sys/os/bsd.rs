//! What macOS and FreeBSD have in common.

use std::io;
use std::os::fd::BorrowedFd;

pub(crate) use libc::{__error as errno, read, write};

/// The lowest code that says which call has sent a signal.
const SI_USER: i32 = 0x10001;

pub(crate) fn was_sent(info: &libc::siginfo_t) -> bool {
    !(1..SI_USER).contains(&info.si_code)
}

/// A child belongs to the process here, and not to one of its threads.
pub(crate) fn has_children() -> bool {
    false
}

/// A call reports a shutdown here whether or not it may wait.
pub(crate) fn is_read_closed(_socket: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(false)
}
