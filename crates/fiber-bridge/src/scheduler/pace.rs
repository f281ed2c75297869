//! When a busy worker reads the clock, and what is due when it does.
//!
//! A reading costs as much as a short turn, so there is a *stride* of turns between two. The stride
//! adapts, so that there are a few readings in a period whether turns take nanoseconds or
//! milliseconds.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::tuning::{BALANCE_PERIOD, DRIVE_PERIOD, FLUSH_PERIOD, MAX_STRIDE};
use crate::driver::Clock;

pub(super) struct Pace {
    /// Turns until the clock is read again, and how many there were to begin with.
    countdown: Cell<i64>,
    stride: Cell<u32>,
    read_at: Cell<Instant>,
    /// `read_at` in the runtime's milliseconds.
    stamp: Cell<u32>,
    pub(super) drive: Periodic,
    pub(super) balance: Periodic,
    pub(super) flush: Periodic,
}

/// Something that is done once in a period.
pub(super) struct Periodic {
    period: Duration,
    due_at: Cell<Instant>,
}

impl Periodic {
    /// Says whether it is due, and if so takes it for done.
    pub(super) fn tick(&self, now: Instant) -> bool {
        let is_due = self.is_due(now);
        if is_due {
            self.postpone(now);
        }
        is_due
    }

    fn is_due(&self, now: Instant) -> bool {
        now >= self.due_at.get()
    }

    fn postpone(&self, now: Instant) {
        self.due_at.set(now + self.period);
    }
}

impl Pace {
    pub(super) fn new(clock: &Clock) -> Pace {
        let now = Instant::now();
        // A term begins with the first two, since it may end before a period has, and so may the next.
        let [drive, balance, flush] = [DRIVE_PERIOD, BALANCE_PERIOD, FLUSH_PERIOD]
            .map(|period| Periodic { period, due_at: Cell::new(now) });
        flush.postpone(now);
        let (countdown, stride, stamp) = (Cell::new(0), Cell::new(1), Cell::new(clock.stamp(now)));
        Pace { countdown, stride, read_at: Cell::new(now), stamp, drive, balance, flush }
    }

    #[inline]
    pub(super) fn is_in_stride(&self) -> bool {
        self.countdown.get() > 0
    }

    #[inline]
    pub(super) fn count_turn(&self) {
        self.countdown.update(|turns| turns - 1);
    }

    #[inline]
    pub(super) fn end_stride(&self) {
        self.countdown.set(0);
    }

    /// The last reading, in the runtime's milliseconds.
    #[inline]
    pub(super) fn stamp(&self) -> u32 {
        self.stamp.get()
    }

    pub(super) fn is_anything_due(&self, now: Instant) -> bool {
        [&self.drive, &self.balance, &self.flush].into_iter().any(|chore| chore.is_due(now))
    }

    /// Begins a stride, whose length follows from how long the last has taken.
    pub(super) fn next_stride(&self, clock: &Clock, now: Instant) {
        let stride = self.stride.get();
        self.stride.set(match now - self.read_at.get() {
            elapsed if elapsed > 4 * DRIVE_PERIOD => 1,
            elapsed if elapsed > DRIVE_PERIOD => (stride / 4).max(1),
            elapsed if elapsed < DRIVE_PERIOD / 4 => (stride * 2).min(MAX_STRIDE),
            _ => stride,
        });
        self.begin_stride(clock, now);
    }

    /// Notes that the worker has slept until `now`, and has just driven its reactor.
    pub(super) fn woke_at(&self, clock: &Clock, now: Instant) {
        self.begin_stride(clock, now);
        self.drive.postpone(now);
    }

    fn begin_stride(&self, clock: &Clock, now: Instant) {
        self.countdown.set(self.stride.get().into());
        self.read_at.set(now);
        self.stamp.set(clock.stamp(now));
    }
}
