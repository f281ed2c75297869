//! A `JoinSet` joins its jobs in the order in which they end.
//!
//! Each member has a waker of its own, which puts its key in a queue. So finding the next result
//! takes the same time however many members there are, and a result stays in its job until the
//! poll that returns it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{fmt, mem};

use futures::task::AtomicWaker;
use slab::Slab;

use crate::context::{
    self, Call, JobKind, JoinError, JoinHandle, Plan, WaitReason, block_on, budget,
};
use crate::job::{JobId, boxed_if_large};
use crate::runtime::current;
use crate::sys::lock::Mutex;

/// Fibers and tasks whose results come in the order in which they end.
///
/// Dropping the set cancels the jobs that are left, and does not wait for them.
/// [`shutdown`](Self::shutdown) does.
///
/// ```
/// use fiber_bridge::JoinSet;
///
/// let mut set = JoinSet::new();
/// set.spawn(async { 40 });
/// set.spawn_fiber(|| 2);
/// let mut sum = 0;
/// while let Some(result) = set.join_next() {
///     sum += result?;
/// }
/// assert_eq!(sum, 42);
/// # Ok::<(), fiber_bridge::JoinError>(())
/// ```
pub struct JoinSet<T> {
    members: Slab<JoinHandle<T>>,
    ended: Arc<Ended>,
}

/// The keys of the members that have ended, and who waits for one.
#[derive(Default)]
struct Ended {
    keys: Mutex<VecDeque<usize>>,
    waiter: AtomicWaker,
}

/// A member's waker. It is woken once, when the job ends.
struct Member {
    key: usize,
    ended: Arc<Ended>,
}

impl Wake for Member {
    fn wake(self: Arc<Self>) {
        self.ended.keys.lock().push_back(self.key);
        self.ended.waiter.wake();
    }
}

impl<T: Send + 'static> JoinSet<T> {
    /// Starts an async task on the current runtime, as a member. [`JoinSet`] has an example.
    #[track_caller]
    pub fn spawn<F: Future<Output = T> + Send + 'static>(&mut self, future: F) -> JobId {
        self.insert(boxed_if_large!(future: F => super::spawn(future)))
    }

    /// Starts a fiber on the current runtime, as a member. [`JoinSet`] has an example.
    #[track_caller]
    pub fn spawn_fiber(&mut self, closure: impl FnOnce() -> T + Send + 'static) -> JobId {
        self.insert(current::spawn(Call::new(closure), Plan::new(JobKind::Fiber)))
    }

    /// Starts a closure on the current runtime's blocking pool, as a member.
    /// [`poll_join_next`](Self::poll_join_next) has an example.
    #[track_caller]
    pub fn spawn_blocking(&mut self, closure: impl FnOnce() -> T + Send + 'static) -> JobId {
        self.insert(super::spawn_blocking(closure))
    }
}

impl<T> JoinSet<T> {
    /// Returns an empty set. [`JoinSet`] has an example.
    pub fn new() -> JoinSet<T> {
        JoinSet { members: Slab::new(), ended: Arc::default() }
    }

    /// How many members have not been joined, whether or not they have ended.
    /// [`cancel_all`](Self::cancel_all) has an example.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether there is nothing left to join. [`shutdown`](Self::shutdown) has an example.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Adds a job that was started elsewhere, such as by a builder or on another runtime.
    /// [`cancel_all`](Self::cancel_all) has an example.
    pub fn insert(&mut self, mut job: JoinHandle<T>) -> JobId {
        let (key, ended) = (self.members.vacant_key(), self.ended.clone());
        let waker = Waker::from(Arc::new(Member { key, ended }));
        let (id, has_ended) = (job.id(), job.poll_finished(&waker).is_ready());
        self.members.insert(job);
        if has_ended {
            waker.wake();
        }
        id
    }

    /// Blocks until a member has ended, and returns its result. It gives `None` if the set is empty.
    /// [`JoinSet`] has an example.
    ///
    /// # Cancel safety
    ///
    /// A wait that is interrupted or dropped has taken no member out.
    #[track_caller]
    pub fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        block_on(self.join_next_async())
    }

    /// The future of [`join_next`](Self::join_next).
    pub async fn join_next_async(&mut self) -> Option<Result<T, JoinError>> {
        poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// [`join_next`](Self::join_next) that also says which member it was.
    ///
    /// ```
    /// let mut set = fiber_bridge::JoinSet::new();
    /// let id = set.spawn_fiber(|| 7);
    /// let (ended, result) = set.join_next_with_id().unwrap();
    /// assert_eq!((ended, result.unwrap()), (id, 7));
    /// ```
    #[track_caller]
    pub fn join_next_with_id(&mut self) -> Option<(JobId, Result<T, JoinError>)> {
        block_on(self.join_next_with_id_async())
    }

    /// The future of [`join_next_with_id`](Self::join_next_with_id).
    pub async fn join_next_with_id_async(&mut self) -> Option<(JobId, Result<T, JoinError>)> {
        poll_fn(|cx| self.poll_ended(cx)).await.map(|job| (job.id(), job.join()))
    }

    /// [`join_next`](Self::join_next) that gives `None` in place of waiting.
    /// [`cancel_all`](Self::cancel_all) has an example.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        self.take_ended().map(JoinHandle::join)
    }

    /// [`join_next`](Self::join_next) for a future or a stream that is written by hand.
    ///
    /// ```
    /// use std::future::poll_fn;
    ///
    /// let mut set = fiber_bridge::JoinSet::new();
    /// set.spawn_blocking(|| 7);
    /// let next = futures::executor::block_on(poll_fn(|cx| set.poll_join_next(cx)));
    /// assert_eq!(next.unwrap().unwrap(), 7);
    /// ```
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        self.poll_ended(cx).map(|job| job.map(JoinHandle::join))
    }

    /// Blocks until every member has ended, and returns their values in that order.
    ///
    /// ```
    /// use fiber_bridge::{JoinSet, fiber};
    ///
    /// let set: JoinSet<u32> = (1..=3).map(|n| fiber::spawn(move || n * n)).collect();
    /// assert_eq!(set.join_all().iter().sum::<u32>(), 14);
    /// ```
    ///
    /// # Panics
    ///
    /// As soon as a member has panicked, or was cancelled or refused. That cancels the others.
    #[track_caller]
    pub fn join_all(self) -> Vec<T> {
        block_on(self.join_all_async())
    }

    /// The future of [`join_all`](Self::join_all).
    pub async fn join_all_async(mut self) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next_async().await {
            values.push(result.unwrap_or_else(|error| {
                if error.is_cancelled() {
                    context::unwind_if_interrupted();
                }
                error.resume()
            }));
        }
        values
    }

    /// [Cancels](JoinHandle::cancel) every member. They stay in the set until they are joined.
    ///
    /// ```
    /// use fiber_bridge::{JoinSet, fiber};
    ///
    /// let mut set = JoinSet::new();
    /// set.insert(fiber::spawn(fiber::park));
    /// assert!(set.try_join_next().is_none() && set.len() == 1);
    /// set.cancel_all();
    /// assert!(set.join_next().unwrap().unwrap_err().is_cancelled());
    /// ```
    pub fn cancel_all(&self) {
        self.members.iter().for_each(|(_, job)| job.cancel());
    }

    /// Empties the set, and leaves its jobs running. [`shutdown`](Self::shutdown) has an example.
    pub fn detach_all(&mut self) {
        // The old members may still report to the old queue.
        self.ended = Arc::default();
        drop(mem::take(&mut self.members));
    }

    /// Cancels every member, blocks until all have ended, and drops their results.
    ///
    /// ```
    /// let mut set = fiber_bridge::JoinSet::new();
    /// set.spawn_fiber(|| println!("this runs"));
    /// set.detach_all();
    /// set.spawn(std::future::pending());
    /// set.shutdown();
    /// assert!(set.is_empty());
    /// ```
    #[track_caller]
    pub fn shutdown(&mut self) {
        block_on(self.shutdown_async());
    }

    /// The future of [`shutdown`](Self::shutdown).
    pub async fn shutdown_async(&mut self) {
        self.cancel_all();
        while poll_fn(|cx| self.poll_ended(cx)).await.is_some() {}
    }

    fn take_ended(&mut self) -> Option<JoinHandle<T>> {
        let key = self.ended.keys.lock().pop_front()?;
        Some(self.members.remove(key))
    }

    fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<Option<JoinHandle<T>>> {
        budget::operate(cx, WaitReason::Join, |waker| {
            self.ended.waiter.register(waker);
            let job = self.take_ended();
            if job.is_some() || self.is_empty() {
                return Poll::Ready(job);
            }
            #[cfg(feature = "tokio")]
            if !context::in_own_job() {
                context::hold_paused_clock(self.members.iter().map(|(_, member)| member.job()));
            }
            Poll::Pending
        })
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        self.cancel_all();
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        JoinSet::new()
    }
}

impl<T> Extend<JoinHandle<T>> for JoinSet<T> {
    fn extend<I: IntoIterator<Item = JoinHandle<T>>>(&mut self, jobs: I) {
        for job in jobs {
            self.insert(job);
        }
    }
}

impl<T> FromIterator<JoinHandle<T>> for JoinSet<T> {
    fn from_iter<I: IntoIterator<Item = JoinHandle<T>>>(jobs: I) -> Self {
        let mut set = JoinSet::new();
        set.extend(jobs);
        set
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}
