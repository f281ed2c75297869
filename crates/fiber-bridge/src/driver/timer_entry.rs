//! One waiter's place among a reactor's timers.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::reactor::Reactor;
use super::timers::Timers;
use super::wheel::Key;
use crate::sys::lock::MutexGuard;

impl Reactor {
    /// `None` in a forked child.
    #[inline]
    fn own_timers(&self) -> Option<MutexGuard<'_, Timers>> {
        (!self.process.is_ancestor()).then(|| self.timers.lock())
    }
}

/// A waker that a reactor holds until a deadline. Dropping this takes it back.
pub(crate) struct TimerEntry {
    reactor: Arc<Reactor>,
    key: Key,
}

impl TimerEntry {
    /// Returns `None` if the reactor is closed.
    pub(crate) fn new(reactor: Arc<Reactor>, deadline: Instant, waker: &Waker) -> Option<Self> {
        let (tick, waker) = (reactor.clock.tick_after(deadline), waker.clone());
        let mut timers = reactor.own_timers().filter(|timers| !timers.closed)?;
        let key = timers.wheel.insert(tick, waker);
        let oversleeps = tick < timers.asleep_until;
        if oversleeps {
            timers.asleep_until = tick;
        }
        drop(timers);
        if oversleeps {
            reactor.wake();
        }
        Some(TimerEntry { reactor, key })
    }

    /// The time by the clock that this entry goes by.
    pub(crate) fn now(&self) -> Instant {
        self.reactor.clock.now()
    }

    /// Sets the waker, and says whether the reactor still holds one.
    #[must_use]
    pub(crate) fn update(&self, waker: &Waker) -> bool {
        let Some(mut timers) = self.reactor.own_timers() else { return false };
        let Some(held) = timers.wheel.get_mut(self.key) else { return false };
        let stale = (!held.will_wake(waker)).then(|| std::mem::replace(held, waker.clone()));
        drop(timers);
        drop(stale);
        true
    }
}

impl Drop for TimerEntry {
    fn drop(&mut self) {
        // Bound, so that the waker is dropped after the lock.
        let _waker = self.reactor.own_timers().map(|mut timers| timers.wheel.remove(self.key));
    }
}
