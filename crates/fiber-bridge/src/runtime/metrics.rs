//! A runtime's counters.

use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use super::shared::Remote;
use crate::context;
use crate::stack::{pool, roster};

/// A runtime's counters. They are read one after another while it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Fibers and tasks that have been spawned.
    pub spawned: u64,
    /// Fibers and tasks that have not ended. One may count for a moment after it has been joined.
    pub live: u64,
    /// Jobs from other threads that no worker has picked up yet.
    pub injected: usize,
    /// Each worker's own.
    pub workers: Vec<WorkerMetrics>,
    /// Threads in the blocking pool.
    pub blocking_threads: usize,
    /// Jobs that are queued for the blocking pool, or running on it.
    pub blocking_jobs: usize,
    /// Stacks that are mapped, in the whole process.
    pub stacks: usize,
    /// The address space that they have between them.
    pub stack_reserved_bytes: usize,
    /// The memory that they take up. Beyond 256 stacks, it is estimated from an even sample.
    pub stack_resident_bytes: usize,
    /// The stacks that lie idle in the shared pool.
    pub idle_stacks: usize,
    /// Stacks in the whole process that were leaked because a `run` or `host` future or a
    /// coroutine was dropped, and could not be ended.
    pub leaked_stacks: usize,
}

/// One worker's counters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerMetrics {
    /// How often it has polled or resumed a job.
    pub turns: u64,
    /// How often it has stolen from another worker.
    pub steals: u64,
    /// Jobs in its queue that another worker could steal.
    pub queued: usize,
    /// Stacks that are suspended on it, other than those that wait to join a job.
    pub suspended: usize,
    /// Descriptors that its reactor watches.
    pub descriptors: usize,
    /// Timers that its reactor holds.
    pub timers: usize,
}

impl Handle {
    /// Reads the runtime's counters.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// runtime.spawn_fiber(|| ()).join()?;
    /// assert_eq!(runtime.handle().metrics().spawned, 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        let worker = |worker: &Remote| WorkerMetrics {
            turns: worker.activity.turns.load(Relaxed),
            steals: worker.activity.steals.load(Relaxed),
            queued: worker.queue.len(),
            suspended: worker.activity.residents.load(Relaxed),
            descriptors: worker.reactor.source_count(),
            timers: worker.reactor.timer_count(),
        };
        let (shared, (spawned, finished)) = (&self.shared, self.shared.totals());
        Metrics {
            spawned,
            live: spawned - finished,
            injected: shared.injector.receiver.len(),
            workers: shared.workers.iter().map(worker).collect(),
            blocking_threads: shared.blocking.threads(),
            blocking_jobs: shared.blocking.job_count(),
            stacks: roster::count(),
            stack_reserved_bytes: roster::reserved(),
            stack_resident_bytes: roster::resident(),
            idle_stacks: pool::shelved(),
            leaked_stacks: context::leaked_stacks(),
        }
    }
}
