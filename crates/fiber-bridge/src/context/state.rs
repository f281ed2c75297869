//! A job's state word: what has woken it, what it is parked for, and who refers to it.
//!
//! ```text
//!            park(listen), no such signal pending
//!  running  ------------------------------------->  parked
//!     ^                                                |
//!     +------------------------------------------------+
//!            wake(signal it listens for): one winner
//! ```
//!
//! Signals are kept until the runner takes them, so one that comes before the parking is not lost.

use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicUsize, fence};

/// A set of reasons to wake. Each waker of a job raises one, so that a wait cannot swallow the
/// wake-up of the future that contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Signals(u8);

impl Signals {
    pub(super) const NONE: Signals = Signals(0);
    /// The job's own future wants a poll.
    pub(super) const POLL: Signals = Signals(1);
    /// The future in the outermost `block_on` wants a poll.
    pub(super) const WAIT: Signals = Signals(2);
    /// Something else changed: a cancellation, a deadline, an unpark, or a nested `block_on`'s own flag.
    pub(super) const NUDGE: Signals = Signals(4);

    pub(super) const fn or(self, other: Signals) -> Signals {
        Signals(self.0 | other.0)
    }

    pub(super) const fn has(self, other: Signals) -> bool {
        self.0 & other.0 != 0
    }

    const fn bits(self) -> usize {
        self.0 as usize
    }
}

/// The signals that a parked job listens for lie this far above the signals themselves.
const LISTEN_SHIFT: u32 = 3;
pub(super) const PARKED: usize = 0b111 << LISTEN_SHIFT;
const CANCELLED: usize = 1 << 6;
const DONE: usize = 1 << 7;
const JOIN_HANDLE: usize = 1 << 8;
const JOIN_WAKER: usize = 1 << 9;
const UNPARK_TOKEN: usize = 1 << 10;
const REFERENCE: usize = 1 << 11;

pub(super) struct State(AtomicUsize);

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Woke {
    /// This call ended the parking, and must get the job running.
    Parked,
    Nothing,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Park {
    Parked,
    /// A signal is pending already.
    Woken,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finish {
    /// There is no handle, so the runner drops the output.
    Detached,
    Unwatched,
    /// The runner wakes the join waker.
    Watched,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Join {
    /// The change was made.
    Running,
    /// The job finished first. Nothing was changed, and the output is the handle's.
    Finished,
}

impl State {
    /// A job that is about to run, with a runner and a handle.
    pub(super) fn new() -> State {
        State(AtomicUsize::new(JOIN_HANDLE | (2 * REFERENCE)))
    }

    /// A job that stands for a thread, with one reference.
    pub(super) fn for_thread() -> State {
        State(AtomicUsize::new(REFERENCE))
    }

    #[inline]
    pub(super) fn wake(&self, signals: Signals) -> Woke {
        self.raise(signals, 0)
    }

    pub(super) fn cancel(&self) -> Woke {
        self.raise(Signals::NUDGE, CANCELLED)
    }

    pub(super) fn give_unpark_token(&self) -> Woke {
        self.raise(Signals::NUDGE, UNPARK_TOKEN)
    }

    #[inline]
    fn raise(&self, signals: Signals, flags: usize) -> Woke {
        let heard = |state: usize| (state >> LISTEN_SHIFT) & signals.bits() != 0;
        // Written even if unchanged, so that the runner's `take` sees what came before this wake.
        let raise = |state| {
            Some(if heard(state) { state & !PARKED } else { state } | signals.bits() | flags)
        };
        match self.0.fetch_update(AcqRel, Relaxed, raise) {
            Ok(state) if heard(state) => Woke::Parked,
            _ => Woke::Nothing,
        }
    }

    /// Parks until one of `listen` is raised.
    #[inline]
    pub(super) fn park(&self, listen: Signals) -> Park {
        // Between polls, cancellation counts even if a shielded wait has taken its signal.
        let pending =
            if listen.has(Signals::POLL) { listen.bits() | CANCELLED } else { listen.bits() };
        let park =
            |state| (state & pending == 0).then_some(state | (listen.bits() << LISTEN_SHIFT));
        match self.0.fetch_update(AcqRel, Acquire, park) {
            Ok(_) => Park::Parked,
            Err(_) => Park::Woken,
        }
    }

    /// Clears `signals`, and returns those of them that were raised.
    #[inline]
    pub(super) fn take(&self, signals: Signals) -> Signals {
        // One that this load misses stays raised, and ends the next parking at once.
        if self.0.load(Relaxed) & signals.bits() == 0 {
            return Signals::NONE;
        }
        Signals((self.0.fetch_and(!signals.bits(), AcqRel) & signals.bits()) as u8)
    }

    pub(super) fn take_unpark_token(&self) -> bool {
        self.0.fetch_and(!UNPARK_TOKEN, AcqRel) & UNPARK_TOKEN != 0
    }

    #[inline]
    pub(super) fn is_parked(&self) -> bool {
        self.0.load(Acquire) & PARKED != 0
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.0.load(Acquire) & CANCELLED != 0
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.0.load(Acquire) & DONE != 0
    }

    /// Publishes the output.
    #[inline]
    pub(super) fn finish(&self) -> Finish {
        let state = self.0.fetch_add(DONE, AcqRel);
        match (state & JOIN_HANDLE != 0, state & JOIN_WAKER != 0) {
            (false, _) => Finish::Detached,
            (true, false) => Finish::Unwatched,
            (true, true) => Finish::Watched,
        }
    }

    /// Takes the join waker's slot for the handle.
    #[inline]
    pub(super) fn claim_join_waker(&self) -> Join {
        let state = self.0.load(Acquire);
        if state & (DONE | JOIN_WAKER) == 0 {
            return Join::Running;
        }
        self.unless_done(|state| state & !JOIN_WAKER)
    }

    /// Gives the filled slot to the runner.
    #[inline]
    pub(super) fn publish_join_waker(&self) -> Join {
        self.unless_done(|state| state | JOIN_WAKER)
    }

    /// Gives up the output, and takes the join waker's slot to empty it.
    #[inline]
    pub(super) fn detach(&self) -> Join {
        self.unless_done(|state| state & !(JOIN_HANDLE | JOIN_WAKER))
    }

    #[inline]
    fn unless_done(&self, change: impl Fn(usize) -> usize) -> Join {
        let change = |state| (state & DONE == 0).then(|| change(state));
        match self.0.fetch_update(AcqRel, Acquire, change) {
            Ok(_) => Join::Running,
            Err(_) => Join::Finished,
        }
    }

    #[inline]
    pub(super) fn add_reference(&self) {
        if self.0.fetch_add(REFERENCE, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    /// Drops a reference, and says whether it was the last.
    #[inline]
    #[must_use]
    pub(super) fn drop_reference(&self) -> bool {
        let last = self.0.load(Relaxed) / REFERENCE == 1
            || self.0.fetch_sub(REFERENCE, Release) / REFERENCE == 1;
        if last {
            fence(Acquire);
        }
        last
    }
}
