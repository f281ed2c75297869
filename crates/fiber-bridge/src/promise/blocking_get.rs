//! `BlockingGet` waits for any future by a method call.

use std::time::Duration;

use crate::{context, time};

/// Blocking methods on every [`Future`]. They wait as [`block_on`](crate::fiber::block_on) does.
/// [`blocking_get`](Self::blocking_get) has an example.
pub trait BlockingGet: Future {
    /// Blocks until the future is ready.
    ///
    /// ```
    /// use fiber_bridge::BlockingGet;
    ///
    /// assert_eq!(async { 7 }.blocking_get(), 7);
    /// ```
    #[track_caller]
    fn blocking_get(self) -> Self::Output
    where
        Self: Sized,
    {
        context::block_on(self)
    }

    /// Blocks for up to `limit`. After `None`, the future can be waited for again.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{BlockingGet, Promise};
    ///
    /// let (promise, mut future) = Promise::pair();
    /// assert_eq!(future.blocking_try_get(Duration::from_millis(1)), None);
    /// promise.set_value(7);
    /// assert_eq!(future.blocking_try_get(Duration::ZERO), Some(Ok(7)));
    /// ```
    #[track_caller]
    fn blocking_try_get(&mut self, limit: Duration) -> Option<Self::Output>
    where
        Self: Unpin,
    {
        context::block_on(time::timeout(limit, self)).ok()
    }
}

impl<F: Future + ?Sized> BlockingGet for F {}
