//! A `Sleep` enters a reactor's timers only once it has to wait.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::FusedFuture;

use super::now;
use crate::context::{self, WaitReason, budget};
use crate::driver::TimerEntry;
use crate::runtime::current;

/// Waits for `duration` from now. One too long for an [`Instant`] never ends.
///
/// ```
/// use std::time::{Duration, Instant};
/// use fiber_bridge::time;
///
/// let start = Instant::now();
/// futures::executor::block_on(time::sleep(Duration::from_millis(5)));
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// ```
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    Sleep { deadline: now().checked_add(duration), entry: None, ended: false }
}

/// Waits until `deadline`. [`Sleep`] has an example.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline: Some(deadline), entry: None, ended: false }
}

/// The future of [`sleep`] and [`sleep_until`].
///
/// ```
/// use std::time::{Duration, Instant};
/// use fiber_bridge::{fiber, time};
///
/// let now = Instant::now();
/// let mut sleep = time::sleep_until(now + Duration::from_secs(3600));
/// sleep.reset(now);
/// assert_eq!(sleep.deadline(), Some(now));
/// fiber::block_on(sleep);
/// ```
///
/// # Panics
///
/// When it is polled outside any runtime, if the default one cannot be started.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Sleep {
    deadline: Option<Instant>,
    entry: Option<TimerEntry>,
    ended: bool,
}

impl Sleep {
    /// When it ends, if it ever does. [`Sleep`] has an example.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Makes it end at `deadline` instead, even if it has ended. It must then be polled again.
    /// [`Sleep`] has an example.
    pub fn reset(&mut self, deadline: Instant) {
        *self = sleep_until(deadline);
    }

    /// Polls it as a limit on something else: it spends no budget, and is not what the job waits for.
    #[inline]
    pub(crate) fn poll_limit(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        if self.ended || deadline <= self.entry.as_ref().map_or_else(now, TimerEntry::now) {
            (self.entry, self.ended) = (None, true);
            return Poll::Ready(());
        }
        // An entry that is gone has fired just now, or belongs to a runtime that has shut down.
        if !self.entry.as_ref().is_some_and(|entry| entry.update(cx.waker())) {
            self.register(deadline, cx);
        }
        Poll::Pending
    }

    #[inline(never)]
    fn register(&mut self, deadline: Instant, cx: &mut Context<'_>) {
        self.entry = None;
        while self.entry.is_none() {
            let reactor = current::reactor().expect("a timer needs the default runtime");
            self.entry = TimerEntry::new(reactor, deadline, cx.waker());
        }
    }

    /// This sleep as a future that uses [`poll_limit`](Self::poll_limit).
    pub(crate) fn into_limit(self) -> TimeLimit {
        TimeLimit(self)
    }
}

/// The future of [`Sleep::into_limit`].
#[derive(Debug)]
pub(crate) struct TimeLimit(Sleep);

impl Future for TimeLimit {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_limit(cx)
    }
}

impl context::Deadline for TimeLimit {
    fn now() -> Instant {
        now()
    }

    fn at(instant: Instant) -> TimeLimit {
        sleep_until(instant).into_limit()
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        budget::operate(cx, WaitReason::Timer, |waker| {
            self.poll_limit(&mut Context::from_waker(waker))
        })
    }
}

impl FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.ended
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline).finish()
    }
}
