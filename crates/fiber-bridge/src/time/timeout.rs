//! A `Timeout` puts a deadline on a future, and on the blocking calls inside it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use pin_project::pin_project;

use super::{TimeLimit, sleep, sleep_until};
use crate::context::{budget, interrupt_when};

/// A deadline has passed. As an [`io::Error`] it is `TimedOut`. [`timeout()`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed;

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the deadline has passed")
    }
}

impl std::error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, elapsed)
    }
}

/// Gives a future up to `duration` from now. If both are due, the future wins.
///
/// The deadline also ends a blocking call inside the future, as that of
/// [`fiber::timeout`](crate::fiber::timeout) would. The result is then `Elapsed`.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{fiber, time};
///
/// let never = std::future::pending::<()>();
/// let result = fiber::block_on(time::timeout(Duration::from_millis(5), never));
/// assert_eq!(result, Err(time::Elapsed));
/// ```
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), limit: sleep(duration).into_limit() }
}

/// Gives a future until `deadline`. If both are due, the future wins.
///
/// ```
/// use fiber_bridge::time::{self, Timeout};
/// use fiber_bridge::{BlockingGet, Promise};
///
/// let (promise, future) = Promise::pair();
/// let mut limited: Timeout<_> = time::timeout_at(time::now(), future);
/// assert_eq!((&mut limited).blocking_get(), Err(time::Elapsed));
/// promise.set_value(7);
/// assert_eq!(limited.into_inner().blocking_get(), Ok(7));
/// ```
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), limit: sleep_until(deadline).into_limit() }
}

/// The future of [`timeout`] and [`timeout_at`]. [`timeout_at()`] has an example.
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Timeout<F> {
    #[pin]
    future: F,
    limit: TimeLimit,
}

impl<F> Timeout<F> {
    /// Returns the future, without its deadline. If that has unwound a blocking call in it, it
    /// must not be polled again. [`timeout_at()`] has an example.
    pub fn into_inner(self) -> F {
        self.future
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        // A future that starts with no budget is refused however ready it is, and is polled again.
        let had_a_chance = budget::remains();
        let Some(poll) = interrupt_when(this.limit, || this.future.poll(cx)) else {
            return Poll::Ready(Err(Elapsed));
        };
        match poll {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending if had_a_chance => Pin::new(this.limit).poll(cx).map(|()| Err(Elapsed)),
            Poll::Pending => {
                if budget::spend(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
                Poll::Pending
            }
        }
    }
}
