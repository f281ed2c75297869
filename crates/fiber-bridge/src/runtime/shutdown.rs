//! Ending a runtime.
//!
//! A shutdown cancels every job and then only watches. The workers run until the last job has
//! ended, however long after the deadline that is; then they exit, and the watchdog releases the
//! carriers and closes the descriptors.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::{Handle, current};
use crate::context;
use crate::driver::TimerEntry;
use crate::job::JobInfo;
use crate::scheduler::{Scheduler, worker};
use crate::sys::thread::Joinable;

/// How long a shutdown stays for the runtime's threads to exit.
const THREAD_GRACE: Duration = Duration::from_millis(100);

/// What a shutdown left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// How many jobs had not ended when the cancelling began, or were only just ending.
    pub cancelled: usize,
    /// How many had started, and were interrupted. Those that somebody had cancelled before, and the
    /// timers of [`time::every`](crate::time::every), do not count.
    pub interrupted: usize,
    /// How many were detached and never ran, because of the shutdown.
    pub lost: usize,
    /// The jobs that had not ended by the deadline.
    pub remaining: Vec<JobInfo>,
}

impl ShutdownReport {
    /// Whether every job has ended, and none was cut short or lost on the way.
    pub fn is_clean(&self) -> bool {
        self.remaining.is_empty() && self.interrupted == 0 && self.lost == 0
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 32;
        write!(f, "{} cancelled, {} remaining", self.cancelled, self.remaining.len())?;
        if self.interrupted + self.lost > 0 {
            write!(f, "; {} interrupted, {} never ran", self.interrupted, self.lost)?;
        }
        self.remaining.iter().take(LISTED).try_for_each(|job| write!(f, "\n  {job}"))?;
        if self.remaining.len() > LISTED {
            write!(f, "\n  and {} more", self.remaining.len() - LISTED)?;
        }
        Ok(())
    }
}

/// Waits for up to `limit` until the runtime has no job.
pub(super) fn drain(handle: &Handle, limit: Duration) {
    let (scheduler, ours) = (&handle.scheduler, own_jobs(handle));
    let _kept = scheduler.keep_callers_worker();
    // A job on the pool may spawn a fiber as it ends, and the other way round.
    watch(limit, || {
        let before = scheduler.totals();
        scheduler.job_count() <= ours && scheduler.totals() == before
    });
}

pub(super) fn stop(handle: &Handle, limit: Duration) -> ShutdownReport {
    if handle.scheduler.is_inherited() {
        return ShutdownReport { cancelled: 0, interrupted: 0, lost: 0, remaining: Vec::new() };
    }
    let (scheduler, start, ours) = (&handle.scheduler, Instant::now(), own_jobs(handle));
    let lost_so_far = || scheduler.limits.unjoined.as_ref().map_or(0, |unjoined| unjoined.lost());
    let (cancelled, lost_before) = (scheduler.job_count().saturating_sub(ours), lost_so_far());
    scheduler.limits.stop();
    let pooled = handle.parts().blocking.jobs().into_iter().map(|(job, _)| job);
    scheduler.enrolled().chain(pooled).for_each(|job| job.cancel_for_shutdown());
    scheduler.terminate_if_done();
    // Jobs may outlast this call. The caller plays no worker, or one could hold it past its limit.
    mem::forget(scheduler.keep_callers_worker());

    let left = || limit.saturating_sub(start.elapsed());
    if watch(left(), || scheduler.job_count() <= ours) && ours == 0 {
        watch(left(), || scheduler.alarm.reactor.is_closed());
        join_threads(scheduler);
    }
    let caller = context::current_job().id();
    let remaining = handle.jobs().into_iter().filter(|job| job.id != caller).collect();
    let interrupted = scheduler.limits.cut_short.load(Relaxed);
    ShutdownReport {
        cancelled,
        interrupted,
        lost: (lost_so_far() - lost_before) as usize,
        remaining,
    }
}

/// One if the caller is a job of this runtime, which cannot end before the shutdown does.
fn own_jobs(handle: &Handle) -> usize {
    let is_ours = |worker: &worker::Worker| Arc::ptr_eq(&worker.scheduler, &handle.scheduler);
    let caller = context::current_job().id();
    let is_pooled = || handle.parts().blocking.jobs().iter().any(|(job, _)| job.id() == caller);
    usize::from(worker::with(|worker| worker.is_some_and(is_ours)) || is_pooled())
}

fn join_threads(scheduler: &Scheduler) {
    watch(THREAD_GRACE, || scheduler.threads.lock().iter().all(thread::JoinHandle::is_finished));
    let threads = mem::take(&mut *scheduler.threads.lock());
    // A thread that has finished still runs its thread-locals' destructors, which may block.
    let end = Instant::now() + THREAD_GRACE;
    for thread in threads.into_iter().filter(thread::JoinHandle::is_finished) {
        let left = end.saturating_duration_since(Instant::now());
        let _detached_if_slow = Joinable::from(thread).join_within(left);
    }
}

/// Looks at `done`, less and less often, for up to `limit` of real time. Says whether it came true.
///
/// Being told would put a check into the end of every job, for something that happens once.
fn watch(limit: Duration, done: impl Fn() -> bool) -> bool {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(20));
    while !done() {
        let Some(left) = limit.checked_sub(start.elapsed()) else { return false };
        sleep(pause.min(left));
        pause = (pause * 2).min(Duration::from_millis(2));
    }
    true
}

/// Sleeps without holding up a worker, and without starting the default runtime.
fn sleep(time: Duration) {
    let reactor = current::with_own_worker(|worker| Some(worker?.remote().reactor.clone()));
    let Some(reactor) = reactor.filter(|_| context::on_fiber_stack()) else {
        return thread::sleep(time);
    };
    let mut entry = None;
    let timer = poll_fn(|cx| {
        if entry.is_none() {
            entry = TimerEntry::new(reactor.clone(), current::now() + time, cx.waker());
        }
        if entry.as_ref().is_some_and(|entry| entry.update(cx.waker())) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    });
    context::shield(|| context::block_on(timer));
}
