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
    countdown: Cell<u32>,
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
    done_at: Cell<Option<Instant>>,
}

impl Periodic {
    /// Says whether it is due, and if so takes it for done.
    pub(super) fn tick(&self, now: Instant) -> bool {
        let is_due = self.done_at.get().is_none_or(|done_at| now - done_at >= self.period);
        if is_due {
            self.done_at.set(Some(now));
        }
        is_due
    }
}

impl Pace {
    pub(super) fn new(clock: &Clock) -> Pace {
        let now = Instant::now();
        let [drive, balance, flush] = [DRIVE_PERIOD, BALANCE_PERIOD, FLUSH_PERIOD]
            .map(|period| Periodic { period, done_at: Cell::new(Some(now)) });
        // A term begins with these, since it may end before a period has, and so may the next.
        drive.done_at.set(None);
        balance.done_at.set(None);
        let [countdown, stride, stamp] = [0, 1, clock.stamp(now)].map(Cell::new);
        Pace { countdown, stride, read_at: Cell::new(now), stamp, drive, balance, flush }
    }

    #[inline]
    pub(super) fn is_in_stride(&self) -> bool {
        self.countdown.get() > 0
    }

    #[inline]
    pub(super) fn count_turn(&self) {
        self.countdown.set(self.countdown.get().saturating_sub(1));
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

    /// Reads the clock, and begins a stride.
    pub(super) fn read(&self, clock: &Clock) -> Instant {
        let (now, stride) = (Instant::now(), self.stride.get());
        self.stride.set(match now - self.read_at.get() {
            elapsed if elapsed > 4 * DRIVE_PERIOD => 1,
            elapsed if elapsed > DRIVE_PERIOD => (stride / 4).max(1),
            elapsed if elapsed < DRIVE_PERIOD / 4 => (stride * 2).min(MAX_STRIDE),
            _ => stride,
        });
        self.begin_stride(clock, now);
        now
    }

    /// Notes that the worker has slept until `now`, and has just driven its reactor.
    pub(super) fn woke_at(&self, clock: &Clock, now: Instant) {
        self.begin_stride(clock, now);
        self.drive.done_at.set(Some(now));
    }

    fn begin_stride(&self, clock: &Clock, now: Instant) {
        self.countdown.set(self.stride.get());
        self.read_at.set(now);
        self.stamp.set(clock.stamp(now));
    }
}
