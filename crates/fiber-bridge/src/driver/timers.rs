//! A reactor's timers.

use std::task::Waker;

use super::clock::Clock;
use super::wheel::Wheel;

#[derive(Default)]
pub(super) struct Timers {
    pub(super) wheel: Wheel<Waker>,
    /// The tick until which the driver means to sleep; zero while it is awake.
    pub(super) asleep_until: u64,
    pub(super) closed: bool,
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
