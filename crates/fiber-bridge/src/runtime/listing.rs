//! Lists a runtime's jobs.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Handle;
use crate::job::{Job, JobInfo, JobState};
use crate::scheduler::Remote;

impl Handle {
    /// Every fiber, task and blocking job that has not ended, in order of id.
    ///
    /// It waits for no worker, so it answers even if all are stuck.
    pub fn jobs(&self) -> Vec<JobInfo> {
        self.listing().into_iter().map(|(info, _)| info).collect()
    }

    /// [`jobs`](Self::jobs), with each job that no worker is running.
    pub(super) fn listing(&self) -> Vec<(JobInfo, Option<Job>)> {
        let scheduler = &*self.scheduler;
        let now = scheduler.clock.stamp(Instant::now());
        let listed = scheduler.workers.iter().flat_map(Remote::queued).chain(scheduler.enrolled());
        let mut jobs: BTreeMap<_, _> =
            listed.map(|job| (job.id(), (job.info(now), Some(job)))).collect();
        for (job, has_thread) in self.parts().blocking.jobs() {
            let mut info = job.info(now);
            if has_thread && info.state == JobState::Ready {
                info.state = JobState::Running;
            }
            jobs.insert(info.id, (info, None));
        }
        for mut running in scheduler.roster.present().iter().filter_map(|thread| thread.running()) {
            running.name = jobs.remove(&running.id).and_then(|(job, _)| job.name);
            jobs.insert(running.id, (running, None));
        }
        jobs.into_values().collect()
    }
}
