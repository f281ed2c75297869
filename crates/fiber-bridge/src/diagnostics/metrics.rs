//! A runtime's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::carrier::{Pool, RESERVED, STACKS, registry};
use crate::context;
use crate::scheduler::{Count, Remote, Scheduler};

/// A runtime's counters. They are read one after another while it runs.
///
/// [`Handle::metrics`](crate::Handle::metrics) reads them, and has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Fibers and tasks that have been spawned.
    pub spawned: u64,
    /// Fibers and tasks that have not ended. One may count for a moment after it has been joined.
    pub live: u64,
    /// Detached jobs that never ran, because a limit refused them or the runtime shut down.
    pub lost: u64,
    /// How often a worker has passed to another thread, because a job held the one that it had.
    pub hand_overs: u64,
    /// Threads that wait to take a worker over.
    pub spare_threads: usize,
    /// Jobs from other threads that no worker has picked up yet.
    pub injected: usize,
    /// The longest that a job has waited for its turn since the start. It is sampled every
    /// millisecond, or every 4 ms while workers have little to do, so shorter waits count as none.
    pub longest_queue_time: Duration,
    /// Each worker's own.
    pub workers: Vec<WorkerMetrics>,
    /// Threads in the blocking pool.
    pub blocking_threads: usize,
    /// Jobs that are queued for the blocking pool, or running on it.
    pub blocking_jobs: usize,
    /// Carriers, each of which has a stack, in the whole process.
    pub stacks: usize,
    /// The address space that they have between them.
    pub stack_reserved_bytes: usize,
    /// The memory that they take up. Beyond 256 stacks, it is estimated from an even sample.
    pub stack_resident_bytes: usize,
    /// Those that lie idle, outside the workers' caches.
    pub idle_stacks: usize,
    /// Stacks in the whole process that were leaked because a coroutine was dropped, and could not
    /// be unwound.
    pub leaked_stacks: usize,
}

/// One worker's counters.
///
/// ```
/// let runtime = fiber_bridge::Runtime::builder().workers(1).build()?;
/// runtime.spawn(async {}).join()?;
/// assert_eq!(runtime.handle().metrics().workers[0].turns, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerMetrics {
    /// How often it has polled or resumed a job.
    pub turns: u64,
    /// How often it has stolen from another worker.
    pub steals: u64,
    /// Jobs in its queue that another worker could steal.
    pub queued: usize,
    /// Jobs that last ran on it, and are suspended.
    pub suspended: usize,
    /// Descriptors that its reactor watches.
    pub descriptors: usize,
    /// Timers that its reactor holds.
    pub timers: usize,
}

impl Metrics {
    pub(crate) fn read(scheduler: &Scheduler) -> Metrics {
        let moved: Vec<_> =
            scheduler.workers.iter().map(|worker| worker.moved_away.load(Relaxed)).collect();
        let [resumed, suspended, turns, steals] =
            [Count::Resumptions, Count::Suspensions, Count::Turns, Count::Steals]
                .map(|count| scheduler.activities.by_worker(count));
        let worker = |(index, worker): (usize, &Remote)| WorkerMetrics {
            turns: turns[index],
            steals: steals[index],
            queued: worker.stealable(),
            suspended: suspended[index].saturating_sub(resumed[index] + moved[index]) as usize,
            descriptors: worker.reactor.source_count(),
            timers: worker.reactor.timer_count(),
        };
        let queue_micros = |worker: &Remote| worker.longest_queue_micros.load(Relaxed);
        let (spawned, finished) = scheduler.totals();
        Metrics {
            spawned,
            live: spawned - finished,
            lost: scheduler.limits.unjoined.as_ref().map_or(0, |unjoined| unjoined.lost()),
            hand_overs: scheduler.hand_overs.load(Relaxed),
            spare_threads: scheduler.spare_threads(),
            injected: scheduler.injected(),
            longest_queue_time: Duration::from_micros(
                scheduler.workers.iter().map(queue_micros).max().unwrap_or(0),
            ),
            workers: scheduler.workers.iter().enumerate().map(worker).collect(),
            blocking_threads: scheduler.owner.thread_count(),
            blocking_jobs: scheduler.owner.job_count(),
            stacks: STACKS.load(Relaxed),
            stack_reserved_bytes: RESERVED.load(Relaxed),
            stack_resident_bytes: registry::resident(),
            idle_stacks: Pool::idle(),
            leaked_stacks: context::leaked_stacks(),
        }
    }
}
