//! How a new job reaches a runtime.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::blocking::{self, Rejected};
use super::{Handle, current, worker};
use crate::context::{self, Call, JoinHandle, Plan, Runnable};

/// Starts a job on the current runtime.
#[inline]
pub(crate) fn spawn<F>(future: F, plan: Plan) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let (job, handle) = context::create(future, plan);
    submit(job);
    handle
}

#[inline(never)]
fn submit(job: Runnable) {
    let elsewhere = current::with_own_worker(|worker| match worker {
        Some(worker) => {
            worker.spawn(job);
            None
        }
        None => Some(job),
    });
    if let Some(job) = elsewhere {
        match current::current() {
            Ok(handle) => handle.submit(job),
            // SAFETY: the job is new, and `Send`.
            Err(error) => unsafe { job.reject(Some(error)) },
        }
    }
}

/// Starts a job that stays on this thread, or hands the future back if that is not a worker.
pub(crate) fn spawn_local<F>(future: F, plan: Plan) -> Result<JoinHandle<F::Output>, F>
where
    F: Future<Output: 'static> + 'static,
{
    if current::worker_index().is_none() {
        return Err(future);
    }
    // SAFETY: nothing is borrowed, and the job is pinned before it is queued.
    let (job, handle) = unsafe { context::create_unchecked(future, plan) };
    worker::with(|worker| {
        let worker = worker.expect("this thread is a worker");
        job.pin(worker.index);
        worker.spawn(job);
    });
    Ok(handle)
}

impl Handle {
    /// Starts a job, on the worker with that index if there is one. It must be in range.
    pub(crate) fn spawn_planned<F>(
        &self,
        future: F,
        plan: Plan,
        worker: Option<usize>,
    ) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (job, handle) = context::create(future, plan);
        worker.inspect(|&index| job.pin(index));
        self.submit(job);
        handle
    }

    /// Queues a new job, which must be `Send`.
    pub(crate) fn submit(&self, job: Runnable) {
        let outside = worker::with(|worker| match worker {
            Some(worker) if Arc::ptr_eq(&worker.shared, &self.shared) => {
                worker.spawn(job);
                None
            }
            _ => Some(job),
        });
        let (Some(job), shared) = (outside, &*self.shared) else { return };

        // Counted first: either the workers see the job and stay, or this sees them stopping.
        shared.outside.spawned.fetch_add(1, SeqCst);
        if shared.terms.is_stopping() {
            shared.outside.finished.fetch_add(1, SeqCst);
            shared.terminate_if_done();
            // SAFETY: the job is new, and `Send`.
            return unsafe { job.reject(None) };
        }
        shared.worker_for_outsider().registry.enrol(&job, &shared.terms);
        shared.send(job);
    }

    pub(crate) fn spawn_blocking_planned<T, F>(&self, closure: F, plan: Plan) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (job, handle) = context::create(Call::new(closure), plan);
        if let Err(Rejected(job, limit)) = self.submit_blocking(job) {
            // SAFETY: the job is new, and `Send`.
            unsafe { job.reject(limit) };
        }
        handle
    }

    /// Queues a new job for the blocking pool. It must be a closure, and `Send`.
    pub(crate) fn submit_blocking(&self, job: Runnable) -> Result<(), Rejected> {
        blocking::submit(&self.shared, job)
    }

    /// The stack that this runtime's jobs get.
    pub(crate) fn stack(&self) -> crate::stack::Spec {
        self.shared.config.stack
    }
}
