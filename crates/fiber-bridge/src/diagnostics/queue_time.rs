//! How long jobs wait for their turns.
//!
//! Reading the clock for each job would cost as much as its turn. So the watchdog notes how many
//! jobs are ahead of the last one in a queue, and sees how long that many take to leave.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::scheduler::Remote;

/// Follows one job at a time through a worker's queue.
#[derive(Clone, Default)]
pub(crate) struct QueueTimer(Option<Probe>);

#[derive(Clone, Copy)]
struct Probe {
    since: Instant,
    /// How many jobs had left the queue by then, and how many were waiting.
    taken: usize,
    waiting: usize,
}

impl QueueTimer {
    /// `has_injected` says whether jobs from other threads are waiting for any worker.
    pub(crate) fn look(&mut self, worker: &Remote, has_injected: bool, now: Instant) {
        let (taken, waiting) = (worker.taken(), worker.queue_len() + usize::from(has_injected));
        match self.0.filter(|probe| waiting > 0 && taken.wrapping_sub(probe.taken) < probe.waiting)
        {
            Some(probe) => {
                worker
                    .longest_queue_micros
                    .fetch_max((now - probe.since).as_micros() as u64, Relaxed);
            }
            None => self.0 = (waiting > 0).then_some(Probe { since: now, taken, waiting }),
        }
    }
}
