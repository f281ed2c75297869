//! The handle through which a job is awaited or cancelled.

use std::fmt;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::{block_on, budget};
use crate::job::{Job, JobId, JoinError, Joiner, WaitReason};

/// Waits for a fiber or task to end: with [`join`](Self::join), or as a future on any executor.
///
/// Dropping the handle detaches the job, which goes on running.
///
/// ```
/// use fiber_bridge::{fiber, task};
///
/// let fiber = fiber::spawn(|| 6);
/// let task = task::spawn(async { fiber.await.unwrap() * 7 });
/// assert_eq!(task.join().unwrap(), 42);
/// ```
pub struct JoinHandle<T>(pub(super) Joiner<T>);

impl<T> Unpin for JoinHandle<T> {}
impl<T> UnwindSafe for JoinHandle<T> {}
impl<T> RefUnwindSafe for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    pub(crate) fn job(&self) -> &Job {
        self.0.job()
    }

    /// Has `waker` woken when the job ends, unless it has ended.
    pub(crate) fn poll_finished(&mut self, waker: &Waker) -> Poll<()> {
        self.0.poll_finished(waker)
    }

    /// Blocks until the job has ended, and returns its value.
    ///
    /// ```
    /// assert_eq!(fiber_bridge::fiber::spawn(|| 7).join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the job panicked, was refused, or was cancelled before it could return.
    #[inline]
    #[track_caller]
    pub fn join(self) -> Result<T, JoinError> {
        match self.0.into_output() {
            Ok(output) => output,
            Err(joiner) => JoinHandle(joiner).wait(),
        }
    }

    /// Out of line, so that joining a job that has ended costs no frame.
    #[inline(never)]
    #[track_caller]
    fn wait(self) -> Result<T, JoinError> {
        block_on(self)
    }

    /// Asks the job to end, and returns at once.
    ///
    /// A job that has not started never does, and a task is dropped at its next `.await`. In
    /// blocking-style code, this wait and every later one fail: with `ECANCELED` if they return an
    /// [`io::Result`](std::io::Result), and otherwise by unwinding. Only later writes, flushes
    /// and file operations still run, for a second or 400 calls, so that destructors can finish.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::fiber;
    ///
    /// let sleeper = fiber::spawn(|| fiber::sleep(Duration::MAX));
    /// sleeper.cancel();
    /// assert!(sleeper.join().unwrap_err().is_cancelled());
    /// ```
    pub fn cancel(&self) {
        self.job().cancel();
    }

    /// Whether the job has ended, so that `join` would not wait.
    ///
    /// ```
    /// let task = fiber_bridge::task::spawn(std::future::pending::<()>());
    /// assert!(!task.is_finished());
    /// ```
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.job().state.is_done()
    }

    /// The job's id.
    ///
    /// [`JobId`] has an example.
    pub fn id(&self) -> JobId {
        self.job().id()
    }

    /// Turns this into a handle that cancels the job when it is dropped.
    ///
    /// [`CancelOnDrop`] has an example.
    pub fn cancel_on_drop(self) -> CancelOnDrop<T> {
        CancelOnDrop(Some(self))
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        budget::operate(cx, WaitReason::Join, |waker| {
            let poll = self.0.poll(waker);
            #[cfg(feature = "tokio")]
            if poll.is_pending() && !super::in_own_job() {
                hold_paused_clock([self.job()]);
            }
            poll
        })
    }
}

/// Gives the jobs that a tokio test awaits the time to run.
#[cfg(feature = "tokio")]
#[inline(never)]
pub(crate) fn hold_paused_clock<'a>(jobs: impl IntoIterator<Item = &'a Job>) {
    use crate::integrations::tokio::paused::{self, Progress};

    if !paused::is_clock_paused() {
        return;
    }
    for job in jobs.into_iter().filter(|job| job.state.claim_clock_hold()) {
        let job = job.clone();
        paused::hold_clock(move || match job.is_parked() {
            _ if !job.state.is_awaited() => Progress::Over,
            false => Progress::Runs,
            true if job.reason() == WaitReason::Future => Progress::Over,
            true => Progress::Waits,
        });
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinHandle({})", self.job().label())
    }
}

/// A [`JoinHandle`] that cancels its job when it is dropped. It does not wait for the job to end.
///
/// ```
/// use fiber_bridge::{BlockingGet, Promise, task};
///
/// let (promise, future) = Promise::<()>::pair();
/// let task = task::spawn(async move {
///     let _held = promise;
///     std::future::pending::<()>().await
/// });
/// drop(task.cancel_on_drop());
/// assert!(future.blocking_get().is_err());
/// ```
#[must_use = "dropping it cancels the job"]
pub struct CancelOnDrop<T>(Option<JoinHandle<T>>);

impl<T> CancelOnDrop<T> {
    /// Blocks until the job has ended. If this wait is cancelled, so is the job.
    ///
    /// ```
    /// assert_eq!(fiber_bridge::fiber::spawn(|| 7).cancel_on_drop().join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`JoinHandle::join`].
    #[track_caller]
    pub fn join(self) -> Result<T, JoinError> {
        block_on(self)
    }

    /// Returns the plain handle, whose drop leaves the job running.
    ///
    /// ```
    /// let guard = fiber_bridge::fiber::spawn(|| 7).cancel_on_drop();
    /// assert_eq!(guard.detach().join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn detach(mut self) -> JoinHandle<T> {
        self.0.take().expect("the handle is there until now")
    }
}

impl<T> Deref for CancelOnDrop<T> {
    type Target = JoinHandle<T>;

    fn deref(&self) -> &JoinHandle<T> {
        self.0.as_ref().expect("only `detach` takes the handle")
    }
}

impl<T> Future for CancelOnDrop<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(self.0.as_mut().expect("only `detach` takes the handle")).poll(cx)
    }
}

impl<T> Drop for CancelOnDrop<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::cancel);
    }
}

impl<T> fmt::Debug for CancelOnDrop<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelOnDrop").field(&**self).finish()
    }
}
