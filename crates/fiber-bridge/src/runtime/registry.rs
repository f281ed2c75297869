//! The jobs that a shutdown or a dump has to be able to find, and the way back from their wakers.
//!
//! A job is enrolled when it first waits, or crosses from another thread. One that a worker spawns
//! and runs to its end never is, and so touches no shared count or list.

use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use slab::Slab;

use super::shared::Shared;
use super::worker;
use crate::context::{Home, Job, Runnable, Scheduler, Terms};

/// Entries that an empty registry keeps room for.
const KEPT_CAPACITY: usize = 4096;

/// One worker's part of the list. A job stays in the part it entered, wherever it runs.
#[repr(align(128))]
pub(super) struct Registry {
    shared: Weak<Shared>,
    jobs: Mutex<Slab<Job>>,
}

impl Registry {
    pub(super) fn new(shared: Weak<Shared>) -> Registry {
        Registry { shared, jobs: Mutex::default() }
    }

    /// Makes this the home of a job that has none.
    #[inline]
    pub(super) fn enrol(self: &Arc<Self>, job: &Runnable, terms: &Terms) {
        if !job.has_home() {
            self.insert(job, terms);
        }
    }

    #[inline(never)]
    fn insert(self: &Arc<Self>, job: &Runnable, terms: &Terms) {
        let key = self.jobs.lock().insert(Job::clone(job)) as u32;
        job.set_home(Home::Scheduler { scheduler: self.clone(), key });
        // A shutdown sets this before it goes through the list, so one of the two cancels the job.
        if terms.is_stopping() {
            job.cancel();
        }
    }

    /// The jobs with these keys that `wanted` picks, or `None` if the keys lie beyond all jobs.
    pub(super) fn pick(
        &self,
        keys: Range<usize>,
        mut wanted: impl FnMut(&Job) -> bool,
    ) -> Option<Vec<Job>> {
        let jobs = self.jobs.lock();
        let present = keys.clone().filter_map(|key| jobs.get(key));
        (keys.start < jobs.capacity()).then(|| present.filter(|job| wanted(job)).cloned().collect())
    }

    pub(super) fn jobs(&self) -> Vec<Job> {
        self.jobs.lock().iter().map(|(_, job)| job.clone()).collect()
    }
}

impl Scheduler for Registry {
    fn schedule(&self, job: Runnable) {
        // Its worker's index may be another thread's by now.
        if job.is_abandoned() {
            return;
        }
        let elsewhere = worker::with(|worker| match worker {
            Some(worker) if ptr::eq(Arc::as_ptr(&worker.shared), self.shared.as_ptr()) => {
                worker.enqueue(job);
                None
            }
            _ => Some(job),
        });
        // Workers keep their runtime alive while it has jobs, abandoned ones aside.
        if let Some(job) = elsewhere
            && let Some(shared) = self.shared.upgrade()
        {
            shared.send(job);
        }
    }

    fn forget(&self, key: u32) {
        let mut jobs = self.jobs.lock();
        jobs.remove(key as usize);
        if jobs.is_empty() && jobs.capacity() > KEPT_CAPACITY {
            *jobs = Slab::new();
        }
    }
}

impl Shared {
    /// Every enrolled job.
    pub(super) fn enrolled(&self) -> impl Iterator<Item = Job> {
        self.workers.iter().flat_map(|worker| worker.registry.jobs())
    }
}
