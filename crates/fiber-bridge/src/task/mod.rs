//! Async tasks. Any of them may call [`fiber::block_on`](crate::fiber::block_on).

#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::task::Poll;

use crate::context::{self, JobKind, JoinHandle, Plan, WaitReason};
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
    current::spawn(future, Plan::new(JobKind::Task))
}

/// Starts an async task that need not be `Send`, and stays on this worker.
///
/// ```
/// use std::rc::Rc;
/// use fiber_bridge::{fiber, task};
///
/// let outer = fiber::spawn(|| {
///     let shared = Rc::new(7);
///     task::spawn_local(async move { *shared }).join().unwrap()
/// });
/// assert_eq!(outer.join().unwrap(), 7);
/// ```
///
/// # Panics
///
/// If this thread is not a worker.
#[track_caller]
pub fn spawn_local<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: 'static> + 'static,
{
    spawn_local_planned(future, Plan::new(JobKind::Task))
}

#[track_caller]
pub(crate) fn spawn_local_planned<F>(future: F, plan: Plan) -> JoinHandle<F::Output>
where
    F: Future<Output: 'static> + 'static,
{
    match current::spawn_local(future, plan) {
        Ok(handle) => handle,
        Err(_) => panic!(
            "spawn_local was called on a thread that is not a worker; call it from a fiber or a \
             task, or inside block_on of a runtime built with use_caller"
        ),
    }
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
/// task::spawn(async { task::yield_now().await }).join().unwrap();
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
