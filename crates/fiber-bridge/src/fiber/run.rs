//! `run` and `host` turn jobs of our runtime into futures that any executor can await.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::context::{self, JoinHandle};
use crate::job::{Call, JobKind, Plan, Runnable, boxed_if_large};
use crate::runtime::current;

/// Runs a closure in a fiber, as a future that any executor can await. The first poll starts the
/// fiber on the current runtime, so nothing that it does holds up the executor.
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
/// The closure cannot borrow, because the future could be forgotten while others use the borrow.
///
/// ```compile_fail,E0373
/// let text = String::new();
/// std::mem::forget(fiber_bridge::fiber::run(|| text.len()));
/// ```
///
/// # Cancel safety
///
/// Dropping the future cancels the fiber, which unwinds on its worker. The drop does not wait.
///
/// # Panics
///
/// The future panics if the closure does, if the fiber is refused, or if its runtime shuts down.
#[track_caller]
pub fn run<T: Send + 'static>(closure: impl FnOnce() -> T + Send + 'static) -> Run<T> {
    Run::new(Call::new(closure), Plan::new(JobKind::Fiber))
}

/// Lets a future call [`block_on`](super::block_on) on any executor without holding up its thread.
///
/// It becomes a task, which holds a carrier only while it is inside `block_on`.
/// In all else this is like [`run`].
///
/// ```
/// use fiber_bridge::fiber::{self, Run};
///
/// let answer: Run<u32> = fiber::host(async { fiber::spawn(|| 42).join().unwrap() });
/// assert_eq!(futures::executor::block_on(answer), 42);
/// ```
#[track_caller]
pub fn host<F: Future<Output: Send + 'static> + Send + 'static>(future: F) -> Run<F::Output> {
    boxed_if_large!(future: F => Run::new(future, Plan::new(JobKind::Task)))
}

/// The future of [`run`] and [`host`]. [`host()`] has an example.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Run<T: 'static> {
    /// The job, until the first poll.
    unstarted: Option<Runnable>,
    handle: JoinHandle<T>,
}

impl<T: Send> Run<T> {
    #[inline(always)]
    fn new(future: impl Future<Output = T> + Send + 'static, plan: Plan) -> Run<T> {
        let (job, handle) = context::create(future, plan);
        Run { unstarted: Some(job), handle }
    }
}

impl<T> Future for Run<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // An instrumented future is in its span only while it is polled.
        self.unstarted.iter_mut().for_each(context::inherit_again);
        self.unstarted.take().into_iter().for_each(current::submit);
        Pin::new(&mut self.handle).poll(cx).map(|result| {
            result.unwrap_or_else(|error| {
                if error.is_cancelled() {
                    context::unwind_if_interrupted();
                }
                error.resume()
            })
        })
    }
}

impl<T> Drop for Run<T> {
    fn drop(&mut self) {
        match self.unstarted.take() {
            // SAFETY: the job is new, and `Send`.
            Some(job) => unsafe { context::run::reject(job, None, None) },
            None if self.handle.is_finished() => {}
            None => self.handle.cancel(),
        }
    }
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
