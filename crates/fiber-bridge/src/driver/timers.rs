//! A reactor's timers, and one waiter's place among them.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::wheel::{Key, Wheel};
use super::{Clock, Reactor};
use crate::sys::lock::MutexGuard;

#[derive(Default)]
pub(super) struct Timers {
    wheel: Wheel<Waker>,
    /// The tick until which the driver means to sleep; zero while it is awake.
    asleep_until: u64,
    closed: bool,
}

impl Timers {
    pub(super) fn len(&self) -> usize {
        self.wheel.len()
    }

    pub(super) fn next_tick(&self) -> Option<u64> {
        self.wheel.next_tick()
    }

    /// Notes that the driver is about to sleep until the tick that this returns.
    pub(super) fn arm(&mut self) -> Option<u64> {
        let next = self.wheel.next_tick();
        self.asleep_until = next.unwrap_or(u64::MAX);
        next
    }

    /// Notes that the driver is awake, and collects the wakers that are due.
    pub(super) fn fire(&mut self, clock: &Clock, woken: &mut Vec<Waker>) {
        self.asleep_until = 0;
        if self.wheel.len() > 0 {
            self.wheel.advance(clock.tick(), |waker| woken.push(waker));
        }
    }

    pub(super) fn close(&mut self, woken: &mut Vec<Waker>) {
        self.closed = true;
        self.wheel.advance(u64::MAX, |waker| woken.push(waker));
    }
}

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
