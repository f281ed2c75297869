//! A `Latch` counts down, and opens once.

use std::fmt;

use super::deadline::{Deadline, timed};
use super::fast_path::cooperate;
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
    /// [`Latch`] has an example.
    pub const fn new(count: usize) -> Self {
        Self(Notify::new(count))
    }

    /// Lowers the count by one. Never waits, and does nothing to a latch that is open.
    /// [`Latch`] has an example.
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

    /// The count at this moment. [`Latch`] has an example.
    pub fn count(&self) -> usize {
        self.0.with(|count, _| *count)
    }

    /// Waits until the latch is open. [`Latch`] has an example.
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

    /// Whether the latch is open. [`wait_for`](Self::wait_for) has an example.
    pub fn try_wait(&self) -> bool {
        cooperate();
        self.count() == 0
    }

    timed! {
        /// Waits for at most `timeout`. Returns whether the latch is open.
        ///
        /// ```
        /// let started = fiber_bridge::sync::Latch::new(1);
        /// assert!(!started.wait_for(std::time::Duration::from_millis(1)));
        /// started.count_down();
        /// assert!(started.try_wait());
        /// ```
        #[must_use]
        fn wait_for, wait_for_async, wait_until, wait_until_async(&Self)
            -> bool = wait_by;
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
