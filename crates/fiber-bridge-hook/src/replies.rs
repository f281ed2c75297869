//! Guesses when a read would come too early: right after a request on the same socket.
//!
//! A read that has to wait costs five system calls, and one that finds its data costs one. So a
//! fiber whose last reply was not there at once lets the other jobs of a busy worker run first.
//! It would have queued behind them anyway, once it was woken.
//!
//! These functions are never inlined, as a job may come back from a wait to other thread-locals.

use std::cell::Cell;

use crate::descriptor::Fd;

/// How many replies are taken to be late before one is looked for at once again.
const GUESSES: u8 = 16;
const NONE: Fd = Fd(-1);

thread_local! {
    static LAST_WRITTEN: Cell<Fd> = const { Cell::new(NONE) };
    static GUESSES_LEFT: Cell<u8> = const { Cell::new(0) };
}

#[inline(never)]
pub(crate) fn note_request(fd: Fd) {
    LAST_WRITTEN.set(fd);
}

/// Whether this read is the first since a write to the same socket.
#[inline(never)]
pub(crate) fn is_reply(fd: Fd) -> bool {
    LAST_WRITTEN.replace(NONE).0 == fd.0
}

#[inline(never)]
pub(crate) fn note_late() {
    GUESSES_LEFT.set(GUESSES);
}

#[inline(never)]
pub(crate) fn is_likely_late() -> bool {
    GUESSES_LEFT.replace(GUESSES_LEFT.get().saturating_sub(1)) > 0
}
