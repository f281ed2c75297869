//! Finds what is running: a job, or else a stand-in for the thread.

use std::any::Any;
use std::cell::OnceCell;
use std::iter;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::poll_context::{Current, PollContext, WorkerLink, with_value};
use crate::job::{self, Job, JobKind};
use crate::sys::critical;

thread_local! {
    /// Made when a plain thread first waits.
    static THREAD_JOB: OnceCell<ThreadJob> = const { OnceCell::new() };
}

/// Calls `f` with the link to the worker that this code runs for, if there is one. `f` must not wait.
#[inline(always)]
pub(crate) fn with_link<R>(f: impl FnOnce(Option<&WorkerLink>) -> R) -> R {
    // SAFETY: by the terms of `Current::set`.
    Current::with(|current| critical::section(|| f(unsafe { current.link.as_ref() })))
}

/// Calls `f` with the running job's poll context, if there is one.
#[inline]
pub(super) fn try_with<R>(f: impl FnOnce(Option<&PollContext>) -> R) -> R {
    // SAFETY: it is further up this stack, so it outlives the call.
    f(unsafe { Current::get().poll.as_ref() })
}

/// Calls `f` with the running job's poll context, or else with one for this thread.
#[inline(always)]
pub(super) fn with<R>(f: impl FnOnce(&PollContext) -> R) -> R {
    // SAFETY: as in `try_with`.
    match unsafe { Current::get().poll.as_ref() } {
        Some(running) => f(running),
        None => as_thread(f),
    }
}

#[cold]
#[inline(never)]
fn as_thread<R>(f: impl FnOnce(&PollContext) -> R) -> R {
    let new = || ThreadJob(job::create_for_thread());
    let lasting = THREAD_JOB.try_with(|job| job.get_or_init(new).0.as_raw()).ok();
    // A thread that is destroying its thread-locals gets a job for this call alone.
    let passing = lasting.is_none().then(new);
    let job = lasting.or(passing.as_ref().map(|job| job.0.as_raw())).expect("one of them is set");
    // SAFETY: the job outlives this call, and its thread is its runner.
    unsafe { PollContext::enter_on_thread(&ManuallyDrop::new(Job::from_raw(job)), f) }
}

#[inline(never)]
pub(super) fn thread_has_job() -> bool {
    THREAD_JOB.try_with(|job| job.get().is_some()).unwrap_or(false)
}

struct ThreadJob(Job);

impl Drop for ThreadJob {
    fn drop(&mut self) {
        // SAFETY: a thread is the runner of its own job.
        drop(unsafe { PollContext::enter_on_thread(&self.0, PollContext::destroy_locals) });
    }
}

/// Makes sure that no later wait in this poll panics for want of a carrier, or panics now.
pub(crate) fn claim_carrier() {
    try_with(|running| {
        running.inspect(|running| {
            running.claim_carrier().unwrap_or_else(|limit| running.refuse(limit))
        });
    });
}

/// The running job, or the one that stands for this thread.
pub(crate) fn current_job() -> Job {
    with(|running| running.job().clone())
}

/// The id of [`current_job`], which this gets without counting a reference.
#[cfg(not(fiber_bridge_loom))]
#[inline]
pub(crate) fn current_job_id() -> job::JobId {
    with(|running| running.job().id())
}

/// Whether the running job may come back from a wait to other thread-locals.
pub(crate) fn shares_thread_locals() -> bool {
    try_with(|running| running.is_some_and(PollContext::shares_thread_locals))
}

/// What sort of job is running, if one is.
pub(crate) fn running_kind() -> Option<JobKind> {
    try_with(|running| running.map(|running| running.job().kind()))
}

/// Calls `f` with `runtime` as what [`find_runtime`] finds, for this job and those that it resumes.
pub(crate) fn with_runtime<R>(runtime: &dyn Any, f: impl FnOnce() -> R) -> R {
    with(|running| with_value(&running.runtime, Some(NonNull::from(runtime)), f))
}

/// The runtime that was entered last, by the running job or one that has resumed it.
pub(crate) fn find_runtime<T: Any + Clone>() -> Option<T> {
    with_runtime_and_link(|runtime, _| runtime?.downcast_ref().cloned())
}

/// Calls `f` with what [`find_runtime`] and [`with_link`] find. `f` must not wait.
#[inline(always)]
pub(crate) fn with_runtime_and_link<R>(
    f: impl FnOnce(Option<&dyn Any>, Option<&WorkerLink>) -> R,
) -> R {
    // SAFETY: it is current.
    Current::with(|here| unsafe { here.with_runtime_and_link(f) })
}

impl Current {
    /// # Safety
    ///
    /// It must be what is current.
    #[inline(always)]
    pub(super) unsafe fn with_runtime_and_link<R>(
        self,
        f: impl FnOnce(Option<&dyn Any>, Option<&WorkerLink>) -> R,
    ) -> R {
        // SAFETY: the polls on the chain are under way, and all but the first wait for the next.
        let follow = |poll: *const PollContext| unsafe { poll.as_ref() };
        let mut polls = iter::successors(follow(self.poll), |running| follow(running.parent.get()));
        let runtime = polls.find_map(|running| running.runtime.get());
        // SAFETY: `with_runtime` borrows it for as long as it is set. The rest is by `Current::set`.
        let (runtime, link) = unsafe { (runtime.map(|it| it.as_ref()), self.link.as_ref()) };
        critical::section(
            #[inline(always)]
            || f(runtime, link),
        )
    }
}
