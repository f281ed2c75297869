//! Lists a runtime's jobs.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::job::{Job, JobInfo, JobState};
use crate::scheduler::{Remote, Scheduler};

/// Every job that has not ended, in order of id.
pub(crate) fn jobs(scheduler: &Scheduler) -> Vec<JobInfo> {
    with_handles(scheduler).into_iter().map(|(info, _)| info).collect()
}

/// [`jobs`], with each job that no worker is running.
pub(super) fn with_handles(scheduler: &Scheduler) -> Vec<(JobInfo, Option<Job>)> {
    let now = scheduler.clock.stamp(Instant::now());
    let listed = scheduler.workers.iter().flat_map(Remote::queued).chain(scheduler.registered());
    let mut jobs: BTreeMap<_, _> =
        listed.map(|job| (job.id(), (job.info(now), Some(job)))).collect();
    for (job, has_thread) in scheduler.owner.jobs() {
        let mut info = job.info(now);
        if has_thread && info.state == JobState::Ready {
            info.state = JobState::Running;
        }
        jobs.insert(info.id, (info, None));
    }
    for mut running in scheduler.activities.present().iter().filter_map(|thread| thread.running()) {
        running.name = jobs.remove(&running.id).and_then(|(job, _)| job.name);
        jobs.insert(running.id, (running, None));
    }
    jobs.into_values().collect()
}
