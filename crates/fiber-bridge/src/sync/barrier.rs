//! A `Barrier` counts arrivals, and the last of them notifies the others.

use std::fmt;

use super::deadline::{Deadline, timed};
use super::fast_path::cooperate;
use super::notify::{Listeners, Notify};
use crate::context::{block_on, budget};

/// Holds back its callers until a fixed number have arrived. It can be used again at once.
///
/// A wait that times out, is cancelled or is dropped no longer counts as arrived.
///
/// ```
/// use fiber_bridge::{fiber, sync::Barrier};
///
/// static START: Barrier = Barrier::new(2);
///
/// let other = fiber::spawn(|| START.wait().is_leader());
/// let leading = START.wait().is_leader();
/// assert_ne!(leading, other.join().unwrap());
/// ```
pub struct Barrier {
    parties: usize,
    arrived: Notify<usize>,
}

impl Barrier {
    /// Creates a barrier for `parties` callers. With none or one, nobody waits.
    /// [`Barrier`] has an example.
    pub const fn new(parties: usize) -> Self {
        Self { parties, arrived: Notify::new(0) }
    }

    /// Waits until all parties have arrived. [`Barrier`] has an example.
    #[track_caller]
    pub fn wait(&self) -> BarrierWaitResult {
        block_on(self.wait_async())
    }

    /// The future of [`wait`](Self::wait). It arrives when it is first polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping it before the barrier opens takes the arrival back.
    pub async fn wait_async(&self) -> BarrierWaitResult {
        let passed = self.wait_by(Deadline::NEVER).await;
        passed.expect("there was no deadline")
    }

    /// Passes if all other parties are waiting. Otherwise it does not count as an arrival.
    /// [`wait_for`](Self::wait_for) has an example.
    pub fn try_wait(&self) -> Option<BarrierWaitResult> {
        cooperate();
        let opened = self.arrived.with(|arrived, others| self.open(arrived, others));
        opened.then_some(BarrierWaitResult(true))
    }

    timed! {
        /// [`wait`](Self::wait) for at most `timeout`.
        ///
        /// ```
        /// let barrier = fiber_bridge::sync::Barrier::new(2);
        /// assert!(barrier.wait_for(std::time::Duration::from_millis(1)).is_none());
        /// assert!(barrier.try_wait().is_none());
        /// ```
        fn wait_for, wait_for_async, wait_until, wait_until_async(&Self)
            -> Option<BarrierWaitResult> = wait_by;
    }

    /// Lets the others go if the caller is the last to arrive.
    fn open(&self, arrived: &mut usize, mut others: Listeners<'_>) -> bool {
        let last = *arrived + 1 >= self.parties;
        if last {
            *arrived = 0;
            others.notify_all();
        }
        last
    }

    async fn wait_by(&self, deadline: Deadline) -> Option<BarrierWaitResult> {
        budget::consume().await;
        let listener = self.arrived.listen_if(
            |arrived, others| {
                let early = !self.open(arrived, others);
                *arrived += usize::from(early);
                early
            },
            |arrived, _, opened| *arrived -= usize::from(!opened),
        );
        let Some(mut listener) = listener else {
            return Some(BarrierWaitResult(true));
        };
        deadline.limit(&mut listener).await;
        listener.finish().then_some(BarrierWaitResult(false))
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier")
            .field("parties", &self.parties)
            .field("arrived", &self.arrived.with(|arrived, _| *arrived))
            .finish()
    }
}

/// What a caller learns by passing a [`Barrier`], which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarrierWaitResult(bool);

impl BarrierWaitResult {
    /// True for one caller each time the barrier opens: the last to arrive.
    /// [`Barrier`] has an example.
    pub fn is_leader(&self) -> bool {
        self.0
    }
}
