//! The jobs that a shutdown or a dump has to be able to find.
//!
//! A job is registered when it first waits, or crosses from another thread. One that a worker spawns
//! and runs to its end never is, and so touches no scheduler count or list.

use std::ops::Range;
use std::sync::{Arc, Weak};

use slab::Slab;

use super::tuning::KEPT_CAPACITY;
use crate::context::Limits;
use crate::job::{Home, Job, Runnable, Schedule};
use crate::sys::lock::Mutex;

/// One worker's part of the list. A job stays in the part it entered, wherever it runs.
///
/// It is also what the job's wakers hold, and by which they find their scheduler, the `S`.
#[repr(align(128))]
pub(crate) struct Registry<S> {
    pub(super) scheduler: Weak<S>,
    jobs: Mutex<Slab<Job>>,
}

impl<S: 'static> Registry<S>
where
    Self: Schedule,
{
    pub(super) fn new(scheduler: Weak<S>) -> Self {
        Registry { scheduler, jobs: Mutex::default() }
    }

    /// Makes this the home of a job that has none.
    #[inline]
    pub(super) fn register(self: &Arc<Self>, job: &mut Runnable, limits: &Limits) {
        if job.home().is_none() {
            self.insert(job, limits);
        }
    }

    #[cold]
    #[inline(never)]
    fn insert(self: &Arc<Self>, job: &mut Runnable, limits: &Limits) {
        let key = self.jobs.lock().insert(Job::clone(job)) as u32;
        job.set_home(Home::Scheduler { scheduler: self.clone(), key });
        // A shutdown sets this before it goes through the list, so one of the two cancels the job.
        if limits.is_stopping() {
            job.cancel_for_shutdown();
        }
    }

    /// The jobs with these keys that `wanted` picks, or `None` if the keys lie beyond all jobs.
    pub(crate) fn pick(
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

    pub(super) fn remove(&self, key: u32) {
        let mut jobs = self.jobs.lock();
        jobs.remove(key as usize);
        if jobs.is_empty() && jobs.capacity() > KEPT_CAPACITY {
            *jobs = Slab::new();
        }
    }
}
