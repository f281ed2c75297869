//! Lists a runtime's jobs.

use std::collections::BTreeMap;
use std::time::Instant;

use super::shared::Shared;
use crate::context::{Job, JobInfo, JobState};

impl Shared {
    /// Every job that has not ended, in order of id. It waits for no worker.
    pub(super) fn snapshot(&self) -> Vec<JobInfo> {
        self.listing().into_iter().map(|(info, _)| info).collect()
    }

    /// [`snapshot`](Self::snapshot), with each job that is not running.
    pub(super) fn listing(&self) -> Vec<(JobInfo, Option<Job>)> {
        let now = self.clock.stamp(Instant::now());
        let queued = self.workers.iter().flat_map(|worker| worker.queue.jobs());
        let listed = queued.chain(self.enrolled()).chain(self.blocking.jobs());
        let mut jobs: BTreeMap<_, _> =
            listed.map(|job| (job.id(), (job.info(now), Some(job)))).collect();
        for mut running in
            (0..self.workers.len()).filter_map(|index| self.unnamed_running_on(index))
        {
            running.name = jobs.remove(&running.id).and_then(|(job, _)| job.name);
            jobs.insert(running.id, (running, None));
        }
        jobs.into_values().collect()
    }

    /// The job that a worker is running.
    pub(super) fn running_on(&self, index: usize) -> Option<JobInfo> {
        let running = self.unnamed_running_on(index)?;
        let name =
            self.enrolled().find(|job| job.id() == running.id).and_then(|job| job.name().cloned());
        Some(JobInfo { name, ..running })
    }

    fn unnamed_running_on(&self, index: usize) -> Option<JobInfo> {
        let (id, kind, spawned_at) = self.workers[index].activity.running()?;
        let (state, worker) = (JobState::Running, Some(index));
        Some(JobInfo { id, kind, name: None, spawned_at, state, waiting_for: None, worker })
    }
}

impl super::Handle {
    /// Every fiber, task and blocking job that has not ended, in order of id.
    ///
    /// It waits for no worker, so it answers even if all are stuck.
    pub fn jobs(&self) -> Vec<JobInfo> {
        self.shared.snapshot()
    }
}
