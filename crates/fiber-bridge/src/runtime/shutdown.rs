//! Ending a runtime.
//!
//! A shutdown cancels every job and then only watches. The workers run until the last job has
//! ended, however long after the deadline that is; then they exit, and the watchdog closes the
//! descriptors.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::caller::SEAT;
use super::shared::Shared;
use super::{current, worker};
use crate::context::{self, Job, JobInfo};
use crate::driver::TimerEntry;

/// How long a shutdown stays for the watchdog to give idle stacks back.
const THREAD_GRACE: Duration = Duration::from_millis(100);

/// What a shutdown left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// How many jobs had not ended when the cancelling began, or were only just ending.
    pub cancelled: usize,
    /// The jobs that had not ended by the deadline.
    pub remaining: Vec<JobInfo>,
}

impl ShutdownReport {
    /// Whether every job has ended.
    pub fn is_clean(&self) -> bool {
        self.remaining.is_empty()
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 32;
        write!(f, "{} cancelled, {} remaining", self.cancelled, self.remaining.len())?;
        self.remaining.iter().take(LISTED).try_for_each(|job| write!(f, "\n  {job}"))?;
        if self.remaining.len() > LISTED {
            write!(f, "\n  and {} more", self.remaining.len() - LISTED)?;
        }
        Ok(())
    }
}

/// Waits for up to `limit` until the runtime has no job.
pub(super) fn drain(shared: &Arc<Shared>, limit: Duration) {
    fill_seat(shared);
    let ours = own_jobs(shared);
    // A job on the pool may spawn a fiber as it ends, and the other way round.
    watch(limit, || {
        let before = shared.totals();
        shared.job_count() <= ours && shared.totals() == before
    });
}

pub(super) fn stop(shared: &Arc<Shared>, limit: Duration) -> ShutdownReport {
    let (start, ours) = (Instant::now(), own_jobs(shared));
    let cancelled = shared.job_count().saturating_sub(ours);
    shared.terms.stop();
    shared.enrolled().chain(shared.blocking.jobs()).for_each(|job| Job::cancel(&job));
    shared.terminate_if_done();
    fill_seat(shared);

    let left = limit.saturating_sub(start.elapsed());
    if watch(left, || shared.job_count() <= ours) && ours == 0 {
        watch(limit.saturating_sub(start.elapsed()), || shared.alarm.is_closed());
        join_threads(shared);
    }
    let caller = context::current_job().id();
    let remaining = shared.snapshot().into_iter().filter(|job| job.id != caller).collect();
    ShutdownReport { cancelled, remaining }
}

/// One if the caller is a job of this runtime, which cannot end before the shutdown does.
fn own_jobs(shared: &Arc<Shared>) -> usize {
    let on_worker =
        worker::with(|worker| worker.is_some_and(|worker| Arc::ptr_eq(&worker.shared, shared)));
    let caller = context::current_job().id();
    usize::from(on_worker || shared.blocking.jobs().iter().any(|job| job.id() == caller))
}

/// Gives the caller's seat a thread for good, if there are jobs to end. The caller itself could
/// be held past its deadline by one of them.
fn fill_seat(shared: &Arc<Shared>) {
    if shared.config.use_caller
        && shared.job_count() > 0
        && let Some(seat) = shared.seat.try_lock()
    {
        match worker::start_thread(shared, SEAT) {
            Ok(()) => mem::forget(seat),
            Err(error) => {
                crate::warn::warn(format_args!("no thread to end a runtime's jobs: {error}"))
            }
        }
    }
}

fn join_threads(shared: &Shared) {
    watch(THREAD_GRACE, || shared.threads.lock().iter().all(thread::JoinHandle::is_finished));
    let threads = mem::take(&mut *shared.threads.lock());
    for thread in threads.into_iter().filter(thread::JoinHandle::is_finished) {
        let _reported_by_the_hook = thread.join();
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
