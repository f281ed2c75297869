//! A `WaitGroup` is a latch whose count is the number of its handles.

use std::sync::Arc;

use super::Latch;
use super::deadline::{Deadline, timed};
use super::fast_path::cooperate;
use crate::context::block_on;

/// A group that is joined by cloning and left by dropping, so that a job which panics or is
/// cancelled leaves it too.
///
/// ```
/// use fiber_bridge::{fiber, sync::{Mutex, WaitGroup}};
///
/// static DONE: Mutex<u32> = Mutex::new(0);
///
/// let group = WaitGroup::new();
/// for _ in 0..4 {
///     let member = group.clone();
///     fiber::spawn(move || {
///         *DONE.lock() += 1;
///         drop(member);
///     });
/// }
/// group.wait();
/// assert_eq!(*DONE.lock(), 4);
/// ```
#[derive(Debug)]
pub struct WaitGroup {
    members: Arc<Latch>,
}

impl WaitGroup {
    /// Creates a group with this one member. [`WaitGroup`] has an example.
    pub fn new() -> Self {
        Self { members: Arc::new(Latch::new(1)) }
    }

    /// Leaves the group, and waits until all others have left. [`WaitGroup`] has an example.
    #[track_caller]
    pub fn wait(self) {
        block_on(self.wait_async());
    }

    /// The future of [`wait`](Self::wait).
    ///
    /// # Cancel safety
    ///
    /// Dropping it leaves the group, as dropping the member would.
    pub async fn wait_async(self) {
        self.leave().wait_async().await;
    }

    /// Whether all other members have left. [`wait_for`](Self::wait_for) has an example.
    pub fn try_wait(&self) -> bool {
        cooperate();
        self.members.count() == 1
    }

    timed! {
        /// [`wait`](Self::wait) for at most `timeout`.
        ///
        /// ```
        /// let group = fiber_bridge::sync::WaitGroup::new();
        /// let other = group.clone();
        /// let group = group.wait_for(std::time::Duration::from_millis(1)).unwrap_err();
        /// drop(other);
        /// assert!(group.try_wait());
        /// ```
        ///
        /// # Errors
        ///
        /// If others remain, the caller is a member again and gets its handle back.
        fn wait_for, wait_for_async, wait_until, wait_until_async(Self)
            -> Result<(), Self> = wait_by;
    }

    async fn wait_by(self, deadline: Deadline) -> Result<(), Self> {
        let members = self.leave();
        if !members.wait_by(deadline).await && members.count_up() {
            return Err(Self { members });
        }
        Ok(())
    }

    fn leave(self) -> Arc<Latch> {
        Arc::clone(&self.members)
    }
}

impl Clone for WaitGroup {
    fn clone(&self) -> Self {
        self.members.count_up();
        Self { members: Arc::clone(&self.members) }
    }
}

impl Default for WaitGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for WaitGroup {
    fn drop(&mut self) {
        self.members.count_down();
    }
}
