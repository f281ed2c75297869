//! Predicts when a read would come too early: right after a request on the same socket.
//!
//! A read that has to wait costs five system calls, and one that finds its data costs one. So a
//! fiber whose replies tend to be late lets the other jobs of a busy worker run first. It would
//! have queued behind them anyway, once it was woken. A score says whether that has been paying.
//!
//! These functions are never inlined, as a job may come back from a wait to other thread-locals.

use std::cell::Cell;

use crate::descriptor::Fd;

const HIGHEST_SCORE: u8 = 16;
/// A yield that pays saves about twice as much as one in vain costs.
const GAIN: u8 = 2;
/// With no score, one late reply in so many earns another try.
const RETRY_PERIOD: u8 = 8;
/// One reply in so many is looked for at once, in case they have stopped being late.
const CHECK_PERIOD: u8 = 32;

thread_local! {
    static LAST_WRITTEN: Cell<Option<Fd>> = const { Cell::new(None) };
    static REPLIES: Cell<u8> = const { Cell::new(0) };
    static SCORE: Cell<u8> = const { Cell::new(0) };
}

#[inline(never)]
pub(super) fn note_request(fd: Fd) {
    LAST_WRITTEN.set(Some(fd));
}

/// Whether this read is the first since a write to the same socket.
#[inline(never)]
pub(super) fn is_reply(fd: Fd) -> bool {
    LAST_WRITTEN.take().is_some_and(|written| written.0 == fd.0)
}

#[inline(never)]
pub(super) fn is_worth_a_yield() -> bool {
    REPLIES.set(REPLIES.get().wrapping_add(1));
    SCORE.get() > 0 && !REPLIES.get().is_multiple_of(CHECK_PERIOD)
}

/// Records whether the read of a reply has yielded first, and whether it must wait now.
#[inline(never)]
pub(super) fn note_outcome(has_yielded: bool, must_wait: bool) {
    SCORE.set(match (has_yielded, must_wait) {
        (true, false) => HIGHEST_SCORE.min(SCORE.get() + GAIN),
        (true, true) => SCORE.get().saturating_sub(1),
        (false, false) => 0,
        (false, true) => SCORE.get().max((REPLIES.get() % RETRY_PERIOD == 1).into()),
    });
}
