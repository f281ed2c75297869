//! An `Interval` ticks at a fixed rate, by setting one sleep after another.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::Stream;

use super::{Sleep, now, sleep, sleep_until};

/// Ticks every `period`, starting now.
///
/// Ticks keep to their schedule however long the work between them takes. If several have passed,
/// one is given at once and the others are skipped.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{BlockingGet, time};
///
/// let mut interval = time::interval(Duration::from_millis(2));
/// let first = interval.tick().blocking_get();
/// let second = interval.tick().blocking_get();
/// assert!(second - first >= Duration::from_millis(2));
/// ```
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    Interval::starting_at(now(), period)
}

/// The ticks of [`interval`]. It is also a [`Stream`] of them.
///
/// ```
/// use std::task::{Context, Poll, Waker};
/// use std::time::{Duration, Instant};
/// use fiber_bridge::time::Interval;
///
/// let (start, hour) = (Instant::now(), Duration::from_secs(3600));
/// let (mut hourly, cx) = (Interval::starting_at(start, hour), &mut Context::from_waker(Waker::noop()));
/// assert_eq!((hourly.poll_tick(cx), hourly.period()), (Poll::Ready(start), hour));
/// hourly.reset();
/// assert!(hourly.poll_tick(cx).is_pending());
/// ```
#[derive(Debug)]
pub struct Interval {
    next: Sleep,
    period: Duration,
}

impl Interval {
    /// Ticks at `start`, and every `period` after it. [`Interval`] has an example.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn starting_at(start: Instant, period: Duration) -> Interval {
        assert!(!period.is_zero(), "an interval's period must be more than zero");
        Interval { next: sleep_until(start), period }
    }

    /// Waits for the next tick, and returns the time that it was due.
    /// [`interval()`] has an example.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick. [`Interval`] has an example.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.next).poll(cx));
        let due = self.next.deadline().expect("a sleep that has ended had a deadline");
        let now = now().max(due);
        let into_period =
            Duration::from_nanos_u128((now - due).as_nanos() % self.period.as_nanos());
        let next = now.checked_add(self.period - into_period);
        self.next = next.map_or_else(|| sleep(Duration::MAX), sleep_until);
        Poll::Ready(due)
    }

    /// Moves the next tick to one period from now. [`Interval`] has an example.
    pub fn reset(&mut self) {
        self.next = sleep(self.period);
    }

    /// The time between ticks. [`Interval`] has an example.
    pub fn period(&self) -> Duration {
        self.period
    }
}

impl Stream for Interval {
    type Item = Instant;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Instant>> {
        self.poll_tick(cx).map(Some)
    }
}
