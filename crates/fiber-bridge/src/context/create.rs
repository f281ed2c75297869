//! Making a job, and what it inherits from the code that is running: fiber-locals, the tokio runtime,
//! the span, and what propagators find.

use std::any::Any;
use std::io;
use std::sync::Arc;

use scopeguard::ScopeGuard;

use super::local::{self, Which};
use super::poll_context::{Current, PollContext, WorkerLink};
use super::run::{catch, discard, reject};
use super::{JoinHandle, current};
use crate::integrations::tokio::Tokio;
use crate::integrations::{Inherited, Propagator};
use crate::job::{self, Plan, Runnable};

/// Makes a job, which inherits from the code that is running.
#[inline(always)]
pub(crate) fn create<F>(future: F, plan: Plan) -> (Runnable, JoinHandle<F::Output>)
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    // SAFETY: the bounds leave nothing to uphold.
    unsafe { create_unchecked(future, plan) }
}

/// [`create`] for any future.
///
/// # Safety
///
/// Unless the future and its output are `Send`, the job must run on this thread only. Whatever
/// they borrow must last until the job has finished and its output has been dropped.
#[inline(always)]
pub(crate) unsafe fn create_unchecked<F: Future>(
    future: F,
    plan: Plan,
) -> (Runnable, JoinHandle<F::Output>) {
    // SAFETY: passed on to the caller.
    let (job, joiner) = unsafe { job::create(future, plan) };
    (inherit(job, Tokio::current()), JoinHandle(joiner))
}

/// A job that has yet to inherit.
pub(crate) struct NewJob(Runnable);

impl NewJob {
    #[inline(always)]
    pub(crate) fn new<F>(future: F, plan: Plan) -> (NewJob, JoinHandle<F::Output>)
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        // SAFETY: the bounds leave nothing to uphold.
        let (job, joiner) = unsafe { job::create(future, plan) };
        (NewJob(job), JoinHandle(joiner))
    }

    /// Has it inherit. If there is nothing to, it is passed to `shortcut` with what
    /// [`with_runtime_and_link`](current::with_runtime_and_link) finds, all in one call.
    #[inline(always)]
    pub(crate) fn inherit_or(
        self,
        shortcut: impl FnOnce(Runnable, Option<&dyn Any>, Option<&WorkerLink>) -> Option<Runnable>,
    ) -> Option<Runnable> {
        Current::with(|here| {
            if let Some(tokio) = Tokio::current_inlined() {
                return Some(inherit(self.0, Some(tokio)));
            }
            // SAFETY: it is further up this stack.
            let running = unsafe { here.poll.as_ref() };
            if Inherited::may_find_span() || !running.is_some_and(PollContext::has_no_locals) {
                return Some(inherit(self.0, None));
            }
            // SAFETY: it is current, since nothing has waited.
            unsafe { here.with_runtime_and_link(|runtime, link| shortcut(self.0, runtime, link)) }
        })
    }
}

#[cold]
#[inline(never)]
fn inherit(job: Runnable, tokio: Option<Tokio>) -> Runnable {
    // The user's code may panic while it clones a value or finds a span.
    // SAFETY: the job is new, and this is its thread.
    let job = scopeguard::guard(job, |job| unsafe { reject(job, None, None) });
    let locals = current::try_with(|running| local::inherit(running, Which::All));
    let inherited = Inherited::capture(tokio);
    // SAFETY: rule 2 of `job`. Both are empty so far.
    unsafe {
        job.locals.get().write(locals);
        job.inherited.get().write(inherited);
    }
    ScopeGuard::into_inner(job)
}

/// Has a job that has not started inherit the tokio runtime, the span and the scoped fiber-locals
/// that are current now.
pub(crate) fn inherit_again(job: &mut Runnable) {
    let inherited = Inherited::capture(Tokio::current());
    // SAFETY: rule 2 of `job`, and the runner is not polling.
    drop(unsafe { job.inherited.get().replace(inherited) });
    if let Some(scoped) = current::try_with(|running| local::inherit(running, Which::Scoped)) {
        // SAFETY: as above.
        unsafe { &mut *job.locals.get() }.get_or_insert_default().values.extend(scoped.values);
    }
}

/// Has a job that has not started take over the context that `propagators` find here.
#[cold]
pub(crate) fn propagate(job: &mut Runnable, propagators: &[Arc<dyn Propagator>]) -> io::Result<()> {
    // SAFETY: rule 2 of `job`, and the runner is not polling.
    let inherited = unsafe { &mut *job.inherited.get() };
    catch(|| inherited.get_or_insert_default().propagate(propagators)).map_err(|payload| {
        discard(payload);
        io::Error::other("a propagator has panicked")
    })
}
