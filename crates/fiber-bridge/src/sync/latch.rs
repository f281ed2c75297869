//! A countdown that opens once.

use std::fmt;
use std::time::{Duration, Instant};

use super::blocking::{Deadline, cooperate};
use super::notify::Notify;
use crate::context::{block_on, budget};

/// A counter that can be waited on until it is down to zero, where it stays.
///
/// ```
/// use fiber_bridge::{fiber, sync::Latch};
///
/// static WARMED_UP: Latch = Latch::new(3);
///
/// for _ in 0..3 {
///     fiber::spawn(|| WARMED_UP.count_down());
/// }
/// WARMED_UP.wait();
/// assert_eq!(WARMED_UP.count(), 0);
/// ```
pub struct Latch(Notify<usize>);

impl Latch {
    /// Creates a latch that opens after `count` calls of [`count_down`](Self::count_down).
    pub const fn new(count: usize) -> Self {
        Self(Notify::new(count))
    }

    /// Lowers the count by one. Never waits, and does nothing to a latch that is open.
    pub fn count_down(&self) {
        self.0.with(|count, mut listeners| {
            *count = count.saturating_sub(1);
            if *count == 0 {
                listeners.notify_all();
            }
        });
    }

    /// Raises the count unless the latch is open. Returns whether it did.
    pub(super) fn count_up(&self) -> bool {
        self.0.with(|count, _| {
            *count += usize::from(*count > 0);
            *count > 0
        })
    }

    /// The count at this moment.
    pub fn count(&self) -> usize {
        self.0.with(|count, _| *count)
    }

    /// Waits until the latch is open.
    #[track_caller]
    pub fn wait(&self) {
        block_on(self.wait_async());
    }

    /// The future of [`wait`](Self::wait).
    ///
    /// # Cancel safety
    ///
    /// Dropping it changes nothing.
    pub async fn wait_async(&self) {
        budget::consume().await;
        if let Some(listener) = self.0.listen_if(|count, _| *count > 0, |_, _, _| ()) {
            listener.await;
        }
    }

    /// Whether the latch is open.
    pub fn try_wait(&self) -> bool {
        cooperate();
        self.count() == 0
    }

    /// Waits for at most `timeout`. Returns whether the latch is open.
    #[must_use]
    #[track_caller]
    pub fn wait_for(&self, timeout: Duration) -> bool {
        block_on(self.wait_for_async(timeout))
    }

    /// The future of [`wait_for`](Self::wait_for).
    pub async fn wait_for_async(&self, timeout: Duration) -> bool {
        self.wait_by(Deadline::after(timeout)).await
    }

    /// Waits until `deadline`. Returns whether the latch is open.
    #[must_use]
    #[track_caller]
    pub fn wait_until(&self, deadline: Instant) -> bool {
        block_on(self.wait_until_async(deadline))
    }

    /// The future of [`wait_until`](Self::wait_until).
    pub async fn wait_until_async(&self, deadline: Instant) -> bool {
        self.wait_by(Deadline::at(deadline)).await
    }

    pub(super) async fn wait_by(&self, deadline: Deadline) -> bool {
        deadline.limit(self.wait_async()).await;
        self.count() == 0
    }
}

impl fmt::Debug for Latch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latch").field("count", &self.count()).finish()
    }
}
