//! The pool of threads for work that blocks in the kernel.
//!
//! It grows on demand up to a limit. The thread that has been idle least gets the next job, so that
//! the others retire. If every thread is waiting while jobs queue, they may be waiting for those
//! jobs, and the watchdog has the pool pass its limit.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::context;
use crate::job::{Job, JobKind, Runnable, WaitReason};
use crate::sys::Parker;
use crate::sys::lock::Mutex;
use crate::sys::thread::has_children;

/// How long a full pool must have stood still before it grows, unless its jobs are joining others.
const STANDSTILL: Duration = Duration::from_millis(100);
/// How often a thread that stays for its child processes looks whether they have gone.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    max_threads: usize,
    keep_alive: Duration,
    state: Mutex<State>,
}

struct State {
    queue: VecDeque<(usize, Runnable)>,
    /// Those that are queued or running, and whether each has a thread.
    jobs: Slab<(Job, bool)>,
    /// How many at the front of the queue were spawned by the pool's own jobs.
    nested: usize,
    threads: usize,
    /// The one that has been idle least is last.
    idle: Vec<Arc<Parker>>,
    /// When a thread last began a job.
    moved_at: Instant,
    is_closed: bool,
}

/// The pool could not take a job: because it is closed, or else for this reason.
pub(crate) struct Rejected(pub(crate) Runnable, pub(crate) Option<io::Error>);

impl Pool {
    pub(super) fn new(max_threads: usize, keep_alive: Duration) -> Pool {
        let (queue, jobs, idle) = Default::default();
        let state = State {
            queue,
            jobs,
            nested: 0,
            threads: 0,
            idle,
            moved_at: Instant::now(),
            is_closed: false,
        };
        Pool { max_threads, keep_alive, state: Mutex::new(state) }
    }

    /// Takes no more jobs. Each thread exits when none is queued.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.idle.drain(..).for_each(|thread| thread.unpark());
    }

    pub(super) fn threads(&self) -> usize {
        self.state.lock().threads
    }

    pub(super) fn job_count(&self) -> usize {
        self.state.lock().jobs.len()
    }

    /// Each job, and whether it has a thread.
    pub(super) fn jobs(&self) -> Vec<(Job, bool)> {
        self.state.lock().jobs.iter().map(|(_, job)| job.clone()).collect()
    }

    /// Whether every thread that has a job is parked in `block_on`, and no job is about to get one.
    pub(super) fn all_waiting(&self) -> bool {
        let state = self.state.lock();
        let parked = state.jobs.iter().filter(|(_, (job, _))| job.is_parked()).count();
        parked == state.jobs.len().min(state.threads)
    }

    /// Whether jobs queue for want of a thread.
    pub(super) fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.jobs.len() > state.threads
    }

    /// Queues a new job, which must be a closure and `Send`, and says whether it has to wait for a
    /// thread. `start` starts one that will [`serve`](Self::serve).
    pub(super) fn submit(
        &self,
        job: Runnable,
        start: impl FnOnce() -> io::Result<()>,
    ) -> Result<bool, Rejected> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Rejected(job, None));
        }
        if state.jobs.len() >= state.threads && state.threads < self.max_threads {
            match start() {
                Ok(()) => state.threads += 1,
                Err(error) if state.threads == 0 => {
                    let message = format!("cannot start a thread for the blocking pool: {error}");
                    return Err(Rejected(job, Some(io::Error::new(error.kind(), message))));
                }
                Err(_) => {}
            }
        }
        let key = state.jobs.insert((Job::clone(&job), false));
        // A job of the pool may be about to wait for this one, and holds a thread meanwhile.
        match context::running_kind() == Some(JobKind::Blocking) {
            true => {
                state.queue.push_front((key, job));
                state.nested += 1;
            }
            false => state.queue.push_back((key, job)),
        }
        let (idle, is_full) = (state.idle.pop(), state.jobs.len() > state.threads);
        drop(state);
        idle.inspect(|thread| thread.unpark());
        Ok(is_full)
    }

    /// Adds a thread if the pool may be waiting on itself.
    pub(super) fn relieve(&self, start: impl FnOnce() -> io::Result<()>) {
        let mut state = self.state.lock();
        if state.jobs.len() <= state.threads || state.moved_at.elapsed() < Duration::from_millis(1)
        {
            return;
        }
        let is_long = state.moved_at.elapsed() >= STANDSTILL;
        let may_wait_for_pool = |job: &Job| match job.reason() {
            WaitReason::Timer => false,
            reason => job.is_parked() && (is_long || reason == WaitReason::Join),
        };
        // Those that have threads are few, but come in no order.
        let running =
            state.jobs.iter().filter(|(_, (_, has_thread))| *has_thread).take(state.threads);
        // A job may be waiting for its child in a way that cannot be seen, as on a std channel.
        if is_long && state.nested > 0
            || running.take_while(|(_, (job, _))| may_wait_for_pool(job)).count() == state.threads
        {
            // If that fails, the next call tries again.
            state.threads += usize::from(start().is_ok());
        }
    }

    /// Calls `run` with one job after another, until this thread is to exit. `done` follows each.
    pub(super) fn serve(&self, run: impl Fn(Runnable), done: impl Fn()) {
        let parker = Arc::new(Parker::default());
        while let Some((key, job)) = self.next_job(&parker) {
            run(job);
            self.state.lock().jobs.remove(key);
            done();
        }
    }

    /// Returns `None` when the thread is to exit, and no longer counts.
    fn next_job(&self, parker: &Arc<Parker>) -> Option<(usize, Runnable)> {
        let (mut has_waited, mut state) = (false, self.state.lock());
        loop {
            if let Some((key, job)) = state.queue.pop_front() {
                state.nested = state.nested.saturating_sub(1);
                (state.jobs[key].1, state.moved_at) = (true, Instant::now());
                return Some((key, job));
            }
            let is_extra = has_waited || state.threads > self.max_threads;
            // A child that asked for `PR_SET_PDEATHSIG` would die with this thread.
            if state.is_closed || is_extra && !has_children() {
                state.threads -= 1;
                return None;
            }
            state.idle.push(parker.clone());
            drop(state);
            has_waited = !parker.park_for(Some(if is_extra { LINGER } else { self.keep_alive }));
            state = self.state.lock();
            // Whoever wakes a thread takes it off the list, but may come after its time is up.
            state.idle.retain(|other| !Arc::ptr_eq(other, parker));
        }
    }
}
