//! How a new or woken job reaches a queue: that of the worker which is running, or else another.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::registry::Registry;
use super::shared::{Remote, Scheduler};
use super::worker;
use crate::context::run;
use crate::job::{Runnable, Schedule};

impl Scheduler {
    /// Queues a new job, which must be `Send`.
    pub(crate) fn submit(self: &Arc<Self>, job: Runnable) {
        let outside = worker::with(|worker| match worker {
            Some(worker) if Arc::ptr_eq(&worker.scheduler, self) => {
                worker.spawn(job);
                None
            }
            _ => Some(job),
        });
        let (Some(mut job), [spawned, turned_away]) = (outside, &*self.outside) else { return };

        if self.is_inherited() {
            // SAFETY: the job is new, and `Send`.
            return unsafe { run::reject(job, None, Some(Scheduler::inherited())) };
        }
        // Counted first: either the workers see the job and stay, or this sees them stopping.
        spawned.fetch_add(1, SeqCst);
        if self.limits.is_stopping() && job.thread().is_none() {
            turned_away.fetch_add(1, SeqCst);
            self.terminate_if_done();
            // SAFETY: the job is new, and `Send`.
            return unsafe { run::reject(job, Some(&self.limits), None) };
        }
        self.worker_for_this_thread().registry.register(&mut job, &self.limits);
        self.send(job);
    }

    /// A worker for a thread that is none, the same each time. It is not the callers' if there is
    /// another, since that is often vacant.
    #[inline(never)]
    pub(crate) fn worker_for_this_thread(&self) -> &Remote {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));

        let first = usize::from(self.config.use_caller && self.workers.len() > 1);
        &self.workers[first + NUMBER.with(|number| *number) % (self.workers.len() - first)]
    }
}

impl Registry<Scheduler> {
    #[inline(never)]
    fn send(&self, job: Runnable) {
        // Workers keep their runtime alive while it has jobs.
        if let Some(scheduler) = self.scheduler.upgrade() {
            scheduler.send(job);
        }
    }
}

impl Schedule for Registry<Scheduler> {
    fn schedule(&self, job: Runnable) {
        let elsewhere = worker::with(|worker| match worker {
            Some(worker) if ptr::eq(Arc::as_ptr(&worker.scheduler), self.scheduler.as_ptr()) => {
                worker.enqueue(job);
                None
            }
            _ => Some(job),
        });
        elsewhere.into_iter().for_each(|job| self.send(job));
    }

    fn forget(&self, key: u32) {
        self.remove(key);
    }
}
