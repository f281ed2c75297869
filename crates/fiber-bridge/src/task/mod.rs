//! A task runs a future, and may call [`fiber::block_on`](crate::fiber::block_on) too.

#![forbid(unsafe_code)]

mod builder;
mod join_set;

use std::future::poll_fn;
use std::task::Poll;

pub use self::builder::Builder;
pub use self::join_set::JoinSet;
use crate::context::{self, JobKind, JoinHandle, Plan, WaitReason};
pub use crate::job::Priority;
use crate::job::boxed_if_large;
use crate::runtime::{Handle, current};

/// Starts an async task on the current runtime.
///
/// ```
/// let task = fiber_bridge::task::spawn(async { 6 * 7 });
/// assert_eq!(task.join().unwrap(), 42);
/// ```
#[inline]
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    boxed_if_large!(future: F => current::spawn(future, Plan::new(JobKind::Task)))
}

/// Starts a closure on the current runtime's blocking pool, for work that would hold up a worker.
///
/// If it is cancelled before it has started, it never does. After that, cancellation reaches it
/// only at this library's waits.
///
/// ```
/// let job = fiber_bridge::task::spawn_blocking(|| std::fs::metadata("/"));
/// assert!(job.join()??.is_dir());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// As for [`Handle::current`].
#[track_caller]
pub fn spawn_blocking<T, F>(closure: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Handle::current().spawn_blocking(closure)
}

/// Lets the jobs that are ready run before this task goes on.
///
/// ```
/// use fiber_bridge::task;
///
/// let other = task::spawn(async { 7 });
/// let waiter = task::spawn(async {
///     while !other.is_finished() {
///         task::yield_now().await;
///     }
///     other.await.unwrap()
/// });
/// assert_eq!(waiter.join().unwrap(), 7);
/// ```
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context::note(WaitReason::Yield);
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
