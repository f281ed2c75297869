//! Fibers that any executor can drive.

#![forbid(unsafe_code)]

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::context::{Call, Hosted, JobKind, Options, Plan};
use crate::runtime::current;

/// Runs a closure in a fiber, as a future that any executor can poll. While the closure waits, the
/// future is pending and the thread is free.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber;
///
/// let answer = futures::executor::block_on(fiber::run(|| {
///     fiber::sleep(Duration::from_millis(1));
///     42
/// }));
/// assert_eq!(answer, 42);
/// ```
///
/// The future is not `Send`, because its stack must stay on one thread. Where `Send` is needed, as
/// in `tokio::spawn`, await the handle of [`spawn`](super::spawn) instead.
///
/// ```compile_fail,E0277
/// fn send(_: impl Send) {}
/// send(fiber_bridge::fiber::run(|| ()));
/// ```
///
/// The closure cannot borrow, because the future could be forgotten while others use the borrow.
///
/// ```compile_fail,E0373
/// let text = String::new();
/// std::mem::forget(fiber_bridge::fiber::run(|| text.len()));
/// ```
///
/// # Cancel safety
///
/// Dropping the future cancels the fiber and resumes it at once, so that it unwinds. If it waits
/// again on its way out, it is finished by this thread's worker. On any other thread it is leaked,
/// with a warning.
///
/// # Panics
///
/// The future panics if the closure does, or if the process can have no more stacks.
#[track_caller]
pub fn run<T: 'static>(closure: impl FnOnce() -> T + 'static) -> Run<T> {
    Run(Some(Hosted::new(Call::new(closure), Plan::new(JobKind::Fiber))))
}

/// Lets a future call [`block_on`](super::block_on) on any executor without holding up its thread.
///
/// The future holds a stack only while it is inside `block_on`. In all else this is like [`run`].
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber;
///
/// futures::executor::block_on(fiber::host(async {
///     fiber::sleep(Duration::from_millis(1));
/// }));
/// ```
#[track_caller]
pub fn host<F: Future<Output: 'static> + 'static>(future: F) -> Run<F::Output> {
    Run(Some(Hosted::new(future, Plan::new(JobKind::Task))))
}

/// The future of [`run`] and [`host`].
#[must_use = "futures do nothing unless they are awaited"]
pub struct Run<T: 'static>(Option<Hosted<T>>);

impl<T> Future for Run<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let hosted = self.0.as_mut().expect("only the destructor takes the job");
        hosted.poll(cx).map(|result| result.unwrap_or_else(|error| error.resume()))
    }
}

impl<T> Drop for Run<T> {
    fn drop(&mut self) {
        let Some(mut hosted) = self.0.take() else { return };
        if hosted.cancel() {
            return;
        }
        if current::worker_index().is_none() {
            return hosted
                .leak("it was dropped off any worker, and went on waiting when cancelled");
        }
        // To cancel this task would be to drop the fiber again.
        let plan =
            Plan::new(JobKind::Task).with(Options { uncancellable: true, ..Options::default() });
        crate::task::spawn_local_planned(poll_fn(move |cx| hosted.poll(cx).map(drop)), plan);
    }
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
