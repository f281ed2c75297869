//! Gives back the unused stack pages of fibers that have been parked for a while.
//!
//! The watchdog goes through the registries in passes, a batch at a time. It stops when a pass has
//! left nothing to come back for and no job has run since it began.

use std::time::{Duration, Instant};

use crate::job::Job;
use crate::scheduler::{Count, Scheduler};

/// How long a fiber is parked before it is trimmed. Getting a page back costs it a fault.
const PARKED_FOR: Duration = Duration::from_secs(2);
const BATCH: usize = 128;
/// The pause between passes, and what each batch adds to it so that passes stay a small share of
/// one core however many jobs there are.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_BATCH: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Trimmer {
    /// The pass that is planned or under way.
    pass: Option<Pass>,
    /// The workers' turns when the last pass was planned.
    turns: u64,
    /// How many batches the last pass had.
    batches: u32,
}

struct Pass {
    starts: Instant,
    worker: usize,
    key: usize,
    /// It has seen a stack that will be due later.
    unfinished: bool,
}

impl Trimmer {
    /// Does one batch if that is due, and says how soon to call again.
    pub(super) fn step(&mut self, scheduler: &Scheduler) -> Option<Duration> {
        let now = Instant::now();
        let Some(pass) = &mut self.pass else { return self.plan(scheduler, false) };
        if now < pass.starts {
            return Some(pass.starts - now);
        }
        let Some(worker) = scheduler.workers.get(pass.worker) else {
            let unfinished = pass.unfinished;
            return self.plan(scheduler, unfinished);
        };
        let stamp = scheduler.clock.stamp(now);
        let is_due = |job: &Job| {
            let untrimmed = job.carrier.is_untrimmed() && job.is_parked();
            let due = untrimmed && job.waited(stamp) >= PARKED_FOR;
            pass.unfinished |= untrimmed && !due;
            due
        };
        match worker.registry.pick(pass.key..pass.key + BATCH, is_due) {
            Some(jobs) => {
                jobs.iter().for_each(|job| job.carrier.trim());
                pass.key += BATCH;
                self.batches += 1;
            }
            None => (pass.worker, pass.key) = (pass.worker + 1, 0),
        }
        Some(Duration::ZERO)
    }

    fn plan(&mut self, scheduler: &Scheduler, unfinished: bool) -> Option<Duration> {
        let turns = scheduler.activities.total(Count::Turns);
        self.pass = None;
        if !unfinished && turns == self.turns {
            return None;
        }
        let pause = PAUSE + PAUSE_PER_BATCH * self.batches;
        let pass = Pass { starts: Instant::now() + pause, worker: 0, key: 0, unfinished: false };
        *self = Trimmer { pass: Some(pass), turns, batches: 0 };
        Some(pause)
    }
}
