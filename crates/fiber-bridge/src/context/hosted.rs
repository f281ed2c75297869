//! A job that is run by whoever polls it, on any executor.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;

use super::terms::NO_TERMS;
use super::{Footing, Home, Job, JoinError, JoinHandle, Plan, Polled, Runnable, Switch};
use crate::stack::{Spec, Stack};

static LEAKED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SUSPENDED: Cell<usize> = const { Cell::new(0) };
}

/// How many hosted jobs have a suspended stack that belongs to this thread.
pub(crate) fn suspended_here() -> usize {
    SUSPENDED.get()
}

// Never inlined: the host may be a migratable fiber.
#[inline(never)]
fn count_suspended(change: isize) {
    SUSPENDED.set(SUSPENDED.get().wrapping_add_signed(change));
}

/// How many hosted jobs have been [leaked](Hosted::leak).
pub(crate) fn leaked_stacks() -> usize {
    LEAKED.load(Relaxed)
}

/// A job that borrows a stack for each poll, and keeps it while it is inside `block_on`.
///
/// Dropping an unfinished one leaks it. [`cancel`](Self::cancel) comes first.
pub(crate) struct Hosted<T> {
    /// `None` once the job has ended.
    job: Option<Runnable>,
    handle: JoinHandle<T>,
    host: Arc<AtomicWaker>,
    not_send: PhantomData<*const ()>,
}

impl<T> Hosted<T> {
    pub(crate) fn new(future: impl Future<Output = T> + 'static, plan: Plan) -> Self
    where
        T: 'static,
    {
        // SAFETY: nothing is borrowed, and only this value, which is not `Send`, runs the job.
        let (job, handle) = unsafe { super::create_unchecked(future, plan) };
        // It runs in place, and so in whatever its host has entered.
        job.tokio.take();
        let host = Arc::new(AtomicWaker::new());
        job.set_home(Home::Host(host.clone()));
        Hosted { job: Some(job), handle, host, not_send: PhantomData }
    }

    /// Runs the job for one turn, if it has been woken.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, JoinError>> {
        if self.job.is_some() {
            self.host.register(cx.waker());
            if !self.handle.job().is_parked() && self.step() {
                cx.waker().wake_by_ref();
            }
        }
        if self.job.is_some() {
            super::note(self.handle.job().reason());
        }
        self.outcome()
    }

    /// Runs the job for one turn, if it has been woken, with nobody to wake for the next.
    pub(crate) fn turn(&mut self) -> Poll<Result<T, JoinError>> {
        if !self.handle.job().is_parked() {
            self.step();
        }
        self.outcome()
    }

    fn outcome(&mut self) -> Poll<Result<T, JoinError>> {
        if self.job.is_some() {
            return Poll::Pending;
        }
        self.host.take();
        Poll::Ready(self.handle.take_joined())
    }

    pub(crate) fn job(&self) -> &Job {
        self.handle.job()
    }

    /// Cancels the job, runs it at once, and says whether that ended it.
    #[must_use]
    pub(crate) fn cancel(&mut self) -> bool {
        if self.job.is_some() {
            self.host.take();
            self.handle.cancel();
            self.step();
        }
        self.job.is_none()
    }

    /// Gives up on a job that has not ended. Its stack stays mapped, since others may borrow from it.
    pub(crate) fn leak(self, why: &str) {
        LEAKED.fetch_add(1, Relaxed);
        crate::warn::warn(format_args!("{} is leaked: {why}", **self.job()));
    }

    /// Runs the job until it ends or is pending, and says whether it could go on at once.
    fn step(&mut self) -> bool {
        let Some(job) = self.job.take() else { return false };
        /// # Safety
        ///
        /// As for [`Runnable::poll`].
        unsafe fn poll(job: Runnable, footing: Footing<'_>) -> Option<Runnable> {
            // SAFETY: passed on to the caller.
            match unsafe { job.poll(&NO_TERMS, footing) } {
                Polled::Finished => None,
                Polled::Pending(job) => Some(job),
            }
        }
        let pending = |switch| match switch {
            Switch::Returned(_stack, job) => job,
            Switch::Suspended(job) => {
                count_suspended(1);
                Some(job)
            }
        };
        // SAFETY: `self` is not `Send`, so this is the job's one thread.
        self.job = unsafe {
            if job.is_suspended() {
                count_suspended(-1);
                pending(job.resume())
            } else {
                match Stack::take(job.own_stack().unwrap_or(Spec::DEFAULT)) {
                    Ok(stack) => pending(super::run_on(stack, || poll(job, Footing::Stack))),
                    Err(limit) => poll(job, Footing::Denied(&limit)),
                }
            }
        };
        self.job.as_ref().is_some_and(|job| !job.listen())
    }
}
