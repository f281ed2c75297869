//! A job's state word: what has woken it, what it is parked for, and who refers to it.
//!
//! ```text
//!            park(listen), no such bit raised
//!  running  ------------------------------------->  parked
//!     ^                                                |
//!     +------------------------------------------------+
//!            wake(a bit it listens for): one winner
//! ```
//!
//! Wake bits are kept until the runner takes them, so one that comes before the parking is not lost.

use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicUsize, fence};

/// A set of reasons to wake. Each waker of a job raises one, so that a wait cannot swallow the
/// wake-up of the future that contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WakeBits(u8);

impl WakeBits {
    pub(crate) const NONE: WakeBits = WakeBits(0);
    /// The job's own future wants a poll.
    pub(crate) const POLL: WakeBits = WakeBits(1);
    /// The future in the outermost `block_on` wants a poll.
    pub(crate) const WAIT: WakeBits = WakeBits(2);
    /// Something else changed: a cancellation, a deadline, an unpark, or a nested `block_on`'s own flag.
    pub(crate) const NUDGE: WakeBits = WakeBits(4);

    pub(crate) const fn or(self, other: WakeBits) -> WakeBits {
        WakeBits(self.0 | other.0)
    }

    pub(crate) const fn has(self, other: WakeBits) -> bool {
        self.0 & other.0 != 0
    }

    const fn bits(self) -> usize {
        self.0 as usize
    }
}

/// The bits that a parked job listens for lie this far above the bits themselves.
const LISTEN_SHIFT: u32 = 3;
pub(crate) const PARKED: usize = 0b111 << LISTEN_SHIFT;
const CANCELLED: usize = 1 << 6;
const DONE: usize = 1 << 7;
const JOIN_HANDLE: usize = 1 << 8;
const JOIN_WAKER: usize = 1 << 9;
const UNPARK_TOKEN: usize = 1 << 10;
/// It is parked on its thread, and not left to a scheduler.
const HOLDS_THREAD: usize = 1 << 11;
/// Somebody asked for its cancellation, as a shutdown does not.
const CANCEL_ASKED: usize = 1 << 12;
/// It has been given its hold on a foreign executor's paused clock.
#[cfg(feature = "tokio")]
const HELD_CLOCK: usize = 1 << 13;
const REFERENCE: usize = 1 << 14;

pub(crate) struct State(AtomicUsize);

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Woke {
    /// This call ended the parking, and must get the job running.
    Parked,
    /// This call ended the parking, and must wake the thread that the job holds.
    Thread,
    Nothing,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Park {
    Parked,
    /// One of those bits is raised already.
    Woken,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    /// There is no handle, so the runner drops the output.
    Detached,
    Unwatched,
    /// The runner wakes the join waker.
    Watched,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Join {
    /// The change was made.
    Running,
    /// The job finished first. Nothing was changed, and the output is the handle's.
    Finished,
}

impl State {
    /// A job that is about to run, with a runner and a handle.
    pub(crate) fn new() -> State {
        State(AtomicUsize::new(JOIN_HANDLE | (2 * REFERENCE)))
    }

    /// A job that stands for a thread, with one reference.
    pub(crate) fn for_thread() -> State {
        State(AtomicUsize::new(REFERENCE))
    }

    #[inline]
    pub(crate) fn wake(&self, wakes: WakeBits) -> Woke {
        self.raise(wakes, 0)
    }

    pub(crate) fn cancel(&self) -> Woke {
        self.raise(WakeBits::NUDGE, CANCELLED | CANCEL_ASKED)
    }

    pub(crate) fn cancel_for_shutdown(&self) -> Woke {
        self.raise(WakeBits::NUDGE, CANCELLED)
    }

    pub(crate) fn give_unpark_token(&self) -> Woke {
        self.raise(WakeBits::NUDGE, UNPARK_TOKEN)
    }

    #[inline]
    fn raise(&self, wakes: WakeBits, flags: usize) -> Woke {
        let heard = |state: usize| (state >> LISTEN_SHIFT) & wakes.bits() != 0;
        // Written even if unchanged, so that the runner's `take` sees what came before this wake.
        let raise = |state| {
            Some(
                if heard(state) { state & !(PARKED | HOLDS_THREAD) } else { state }
                    | wakes.bits()
                    | flags,
            )
        };
        match self.0.fetch_update(AcqRel, Relaxed, raise) {
            Ok(state) if heard(state) && state & HOLDS_THREAD != 0 => Woke::Thread,
            Ok(state) if heard(state) => Woke::Parked,
            _ => Woke::Nothing,
        }
    }

    /// Parks until one of `listen` is raised.
    #[inline]
    pub(crate) fn park(&self, listen: WakeBits) -> Park {
        self.park_with(listen, 0)
    }

    /// [`park`](Self::park) for a runner that stays, and waits until the job is not parked.
    pub(crate) fn park_on_thread(&self, listen: WakeBits) -> Park {
        self.park_with(listen, HOLDS_THREAD)
    }

    #[inline]
    fn park_with(&self, listen: WakeBits, flags: usize) -> Park {
        // Between polls, cancellation counts even if a shielded wait has taken its bit.
        let pending =
            if listen.has(WakeBits::POLL) { listen.bits() | CANCELLED } else { listen.bits() };
        let park = |state| {
            (state & pending == 0).then_some(state | flags | (listen.bits() << LISTEN_SHIFT))
        };
        match self.0.fetch_update(AcqRel, Acquire, park) {
            Ok(_) => Park::Parked,
            Err(_) => Park::Woken,
        }
    }

    pub(crate) fn is_raised(&self, wakes: WakeBits) -> bool {
        self.0.load(Relaxed) & wakes.bits() != 0
    }

    /// Clears `wakes`, and returns those of them that were raised.
    #[inline]
    pub(crate) fn take(&self, wakes: WakeBits) -> WakeBits {
        // One that this load misses stays raised, and ends the next parking at once.
        if self.0.load(Relaxed) & wakes.bits() == 0 {
            return WakeBits::NONE;
        }
        WakeBits((self.0.fetch_and(!wakes.bits(), AcqRel) & wakes.bits()) as u8)
    }

    pub(crate) fn take_unpark_token(&self) -> bool {
        self.0.fetch_and(!UNPARK_TOKEN, AcqRel) & UNPARK_TOKEN != 0
    }

    #[inline]
    pub(crate) fn is_parked(&self) -> bool {
        self.0.load(Acquire) & PARKED != 0
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.load(Acquire) & CANCELLED != 0
    }

    pub(crate) fn was_cancel_asked(&self) -> bool {
        self.0.load(Acquire) & CANCEL_ASKED != 0
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.0.load(Acquire) & DONE != 0
    }

    /// Whether it has not finished, and has a handle.
    #[cfg(feature = "tokio")]
    pub(crate) fn is_awaited(&self) -> bool {
        self.0.load(Acquire) & (DONE | JOIN_HANDLE) == JOIN_HANDLE
    }

    /// It is `true` once.
    #[cfg(feature = "tokio")]
    pub(crate) fn claim_clock_hold(&self) -> bool {
        self.0.fetch_or(HELD_CLOCK, Relaxed) & HELD_CLOCK == 0
    }

    /// Publishes the output.
    #[inline]
    pub(crate) fn finish(&self) -> Finish {
        let state = self.0.fetch_add(DONE, AcqRel);
        match (state & JOIN_HANDLE != 0, state & JOIN_WAKER != 0) {
            (false, _) => Finish::Detached,
            (true, false) => Finish::Unwatched,
            (true, true) => Finish::Watched,
        }
    }

    /// [`finish`](Self::finish) and [`drop_reference`](Self::drop_reference) in one step, if a handle
    /// keeps the job alive and nobody has to be woken. Says whether it has done that.
    #[inline]
    #[must_use]
    pub(crate) fn finish_and_let_go(&self) -> bool {
        let state = self.0.load(Relaxed);
        state & (JOIN_HANDLE | JOIN_WAKER) == JOIN_HANDLE
            && self.0.compare_exchange(state, state + DONE - REFERENCE, AcqRel, Relaxed).is_ok()
    }

    /// Takes the join waker's slot for the handle.
    #[inline]
    pub(crate) fn claim_join_waker(&self) -> Join {
        let state = self.0.load(Acquire);
        if state & (DONE | JOIN_WAKER) == 0 {
            return Join::Running;
        }
        self.unless_done(|state| state & !JOIN_WAKER)
    }

    /// Gives the filled slot to the runner.
    #[inline]
    pub(crate) fn publish_join_waker(&self) -> Join {
        self.unless_done(|state| state | JOIN_WAKER)
    }

    /// Gives up the output, and takes the join waker's slot to empty it.
    #[inline]
    pub(crate) fn detach(&self) -> Join {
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
    pub(crate) fn add_reference(&self) {
        if self.0.fetch_add(REFERENCE, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    /// Drops a reference, and says whether it was the last.
    #[inline]
    #[must_use]
    pub(crate) fn drop_reference(&self) -> bool {
        let last = self.0.load(Relaxed) / REFERENCE == 1
            || self.0.fetch_sub(REFERENCE, Release) / REFERENCE == 1;
        if last {
            fence(Acquire);
        }
        last
    }
}
