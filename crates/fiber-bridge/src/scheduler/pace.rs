//! When a busy worker reads the clock, and what is due when it does.
//!
//! A reading costs as much as a short turn, so there is a *stride* of turns between two. The stride
//! adapts, so that there are a few readings in a period whether turns take nanoseconds or
//! milliseconds.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::tuning::{BALANCE_PERIOD, DRIVE_PERIOD, FLUSH_PERIOD, MAX_STRIDE, PROMOTION_PERIOD};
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
    pub(super) promotion: Periodic,
}

/// Something that is done once in a period.
pub(super) struct Periodic {
    period: Duration,
    done_at: Cell<Instant>,
}

impl Periodic {
    /// Says whether it is due, and if so takes it for done.
    pub(super) fn tick(&self, now: Instant) -> bool {
        let is_due = now - self.done_at.get() >= self.period;
        if is_due {
            self.done_at.set(now);
        }
        is_due
    }
}

impl Pace {
    pub(super) fn new(clock: &Clock) -> Pace {
        let now = Instant::now();
        let [drive, balance, flush, promotion] =
            [DRIVE_PERIOD, BALANCE_PERIOD, FLUSH_PERIOD, PROMOTION_PERIOD]
                .map(|period| Periodic { period, done_at: Cell::new(now) });
        let [countdown, stride, stamp] = [1, 1, clock.stamp(now)].map(Cell::new);
        Pace { countdown, stride, read_at: Cell::new(now), stamp, drive, balance, flush, promotion }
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
        self.drive.done_at.set(now);
    }

    fn begin_stride(&self, clock: &Clock, now: Instant) {
        self.countdown.set(self.stride.get());
        self.read_at.set(now);
        self.stamp.set(clock.stamp(now));
    }
}
