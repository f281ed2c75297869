//! A runtime's time, in ticks of a millisecond.

use std::time::{Duration, Instant};

use crate::sys::lock::Mutex;

pub(crate) struct Clock {
    /// Tick zero.
    origin: Instant,
    /// The time, if it moves only by [`advance_to`](Self::advance_to).
    paused: Option<Mutex<Instant>>,
}

impl Clock {
    pub(crate) fn new(paused: bool) -> Clock {
        let origin = Instant::now();
        Clock { origin, paused: paused.then(|| Mutex::new(origin)) }
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.paused.as_ref().map_or_else(Instant::now, |now| *now.lock())
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    /// Moves a paused clock forward, and says whether it did.
    pub(crate) fn advance_to(&self, then: Instant) -> bool {
        let now = self.paused.as_ref().map(Mutex::lock).filter(|now| **now < then);
        now.map(|mut now| *now = then).is_some()
    }

    /// Real milliseconds from the start to `instant`, wrapping.
    pub(crate) fn stamp(&self, instant: Instant) -> u32 {
        instant.saturating_duration_since(self.origin).as_millis() as u32
    }

    /// The last tick that has been reached.
    pub(super) fn tick(&self) -> u64 {
        self.now().duration_since(self.origin).as_millis() as u64
    }

    /// The first tick that is not before `deadline`.
    pub(super) fn tick_after(&self, deadline: Instant) -> u64 {
        let since = deadline.saturating_duration_since(self.origin);
        let millis = u64::from(since.subsec_nanos().div_ceil(1_000_000));
        since.as_secs().saturating_mul(1000).saturating_add(millis)
    }

    pub(super) fn instant_of(&self, tick: u64) -> Option<Instant> {
        self.origin.checked_add(Duration::from_millis(tick))
    }

    /// How long a thread would have to sleep to reach `tick`, if sleeping gets it there.
    pub(super) fn real_time_until(&self, tick: u64) -> Option<Duration> {
        let left = self.instant_of(tick)?.saturating_duration_since(self.now());
        (left.is_zero() || !self.is_paused()).then_some(left)
    }
}
