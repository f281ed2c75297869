//! The end of a timed wait, by one of the kernel's clocks.

use std::time::Duration;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, clockid_t, timespec};

use crate::clock::{duration, now};

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    clock: clockid_t,
    end: Duration,
}

impl Deadline {
    pub(super) const NEVER: Deadline = Deadline { clock: CLOCK_MONOTONIC, end: Duration::MAX };

    /// `None` if the arguments are for the real call to judge.
    ///
    /// # Safety
    ///
    /// `time` must be null or valid.
    pub(super) unsafe fn at(clock: clockid_t, time: *const timespec) -> Option<Deadline> {
        // SAFETY: passed on to the caller.
        let end = duration(unsafe { time.as_ref() }?).ok()?;
        matches!(clock, CLOCK_MONOTONIC | CLOCK_REALTIME).then_some(Deadline { clock, end })
    }

    pub(super) fn after(time: Duration) -> Deadline {
        Deadline { clock: CLOCK_MONOTONIC, end: now(CLOCK_MONOTONIC).saturating_add(time) }
    }

    /// How long to wait before asking again, if there is an end. It is zero once that has come.
    pub(super) fn time_left(self) -> Option<Duration> {
        let left = (self.end != Duration::MAX).then(|| self.end.saturating_sub(now(self.clock)))?;
        // That clock may be set.
        Some(if self.clock == CLOCK_REALTIME { left.min(Duration::from_secs(1)) } else { left })
    }

    pub(super) fn has_passed(self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }
}

/// A time at which a timed call only tries, but still finds that it would wait for itself.
pub(super) const LONG_AGO: timespec = timespec { tv_sec: 0, tv_nsec: 0 };
