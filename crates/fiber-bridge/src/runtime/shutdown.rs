//! Ending a runtime.
//!
//! A shutdown cancels every job and then only watches. The workers run until the last job has
//! ended, however long after the deadline that is; then they exit, and the watchdog releases the
//! carriers and closes the descriptors.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use futures::channel::oneshot;

use super::handle::Handle;
use crate::context;
use crate::driver::TimerEntry;
use crate::job::{JobInfo, JobKind};
use crate::scheduler::Scheduler;
use crate::scheduler::worker::{self, Worker};
use crate::sys::critical;
use crate::sys::thread::Joinable;

/// How long a drop or a drain waits for the jobs that it has cancelled: their writes have a grace,
/// and they must have time to end after that.
pub(super) const UNWINDING: Duration = context::GRACE.saturating_add(Duration::from_millis(250));
/// How long a shutdown stays for the runtime's threads to exit.
const THREAD_GRACE: Duration = Duration::from_millis(100);

/// What a shutdown left behind.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{BlockingGet, Promise, Runtime, fiber};
///
/// let (runtime, (started, has_started)) = (Runtime::new()?, Promise::pair());
/// runtime.spawn_fiber(|| {
///     started.set_value(());
///     fiber::sleep(Duration::MAX);
/// });
/// has_started.blocking_get().unwrap();
/// let report = runtime.shutdown(Duration::from_secs(60));
/// assert_eq!((report.interrupted, report.remaining.len()), (1, 0));
/// assert!(!report.is_clean());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// How many jobs had not ended when the cancelling began, or were only just ending.
    pub cancelled: usize,
    /// How many had started, and were interrupted. Those that somebody had cancelled before, and the
    /// timers of [`time::every`](crate::time::every), do not count.
    pub interrupted: usize,
    /// How many were detached and never ran, because of the shutdown. A drain also counts those
    /// that were refused at any time before.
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

impl Handle {
    /// Lets jobs run, and spawn, for up to `limit` until none is left, and then shuts the runtime
    /// down, as [`Runtime::drain`](crate::Runtime::drain) does.
    ///
    /// It works for the default runtime too. Code that needs that afterwards starts a new one.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{Handle, fiber};
    ///
    /// let save = fiber::spawn(|| fiber::sleep(Duration::from_millis(5)));
    /// assert!(Handle::current().drain(Duration::from_secs(60)).is_clean());
    /// assert!(save.join().is_ok());
    /// ```
    pub fn drain(&self, limit: Duration) -> ShutdownReport {
        let ours = own_jobs(self);
        wait_until_idle(self, limit, ours, || false);
        stop_after_drain(self, ours)
    }

    /// The future of [`drain`](Self::drain). Any executor can await it, and goes on meanwhile with
    /// whatever the jobs are waiting for.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{Handle, fiber};
    ///
    /// let save = fiber::spawn(|| fiber::sleep(Duration::from_millis(5)));
    /// let drain = Handle::current().drain_async(Duration::from_secs(60));
    /// assert!(futures::executor::block_on(drain).is_clean());
    /// assert!(save.join().is_ok());
    /// ```
    ///
    /// A job of this runtime that awaits it gets the report, and is cancelled at its next wait.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped while it waits for the jobs, the runtime goes on. A shutdown that has begun
    /// runs to its end.
    pub fn drain_async(
        &self,
        limit: Duration,
    ) -> impl Future<Output = ShutdownReport> + Send + use<> {
        let handle = self.clone();
        async move {
            let (ours, wanted) = (own_jobs(&handle), Arc::new(()));
            let (watched, interest) = (handle.clone(), Arc::downgrade(&wanted));
            aside(move || wait_until_idle(&watched, limit, ours, || interest.strong_count() == 0))
                .await;
            match ours {
                0 => aside(move || stop_after_drain(&handle, 0)).await,
                // The shutdown would drop this task at an `.await`.
                _ => stop_after_drain(&handle, ours),
            }
        }
    }
}

/// Calls `body` on a thread of its own, or here if there can be none. No runtime's timers or pool
/// would do: they end with the runtime, and the clock may be paused.
async fn aside<T: Send + 'static>(body: impl FnOnce() -> T + Clone + Send + 'static) -> T {
    let ((sender, result), on_thread) = (oneshot::channel(), body.clone());
    let thread = thread::Builder::new().name("fiber-bridge-drain".into());
    let _detached = critical::start_thread(thread, move || drop(sender.send(on_thread())));
    result.await.unwrap_or_else(|_| body())
}

/// Waits for up to `limit` until the runtime has only `ours` jobs.
fn wait_until_idle(handle: &Handle, limit: Duration, ours: usize, is_given_up: impl Fn() -> bool) {
    let scheduler = &handle.scheduler;
    if scheduler.is_inherited() {
        return;
    }
    let _kept = scheduler.keep_callers_worker();
    // A job on the pool may spawn a fiber as it ends, and the other way round.
    watch(limit, || {
        let before = scheduler.totals();
        is_given_up() || awaited_jobs(scheduler) <= ours && scheduler.totals() == before
    });
}

/// A drain answers for all the work that the runtime was given, so every job that it lost counts.
fn stop_after_drain(handle: &Handle, ours: usize) -> ShutdownReport {
    let report = stop_beside(handle, UNWINDING, ours);
    ShutdownReport { lost: lost_so_far(&handle.scheduler), ..report }
}

fn lost_so_far(scheduler: &Scheduler) -> usize {
    scheduler.limits.unjoined.as_ref().map_or(0, |unjoined| unjoined.lost() as usize)
}

pub(super) fn stop(handle: &Handle, limit: Duration) -> ShutdownReport {
    stop_beside(handle, limit, own_jobs(handle))
}

fn stop_beside(handle: &Handle, limit: Duration, ours: usize) -> ShutdownReport {
    if handle.scheduler.is_inherited() {
        return ShutdownReport { cancelled: 0, interrupted: 0, lost: 0, remaining: Vec::new() };
    }
    let (scheduler, start) = (&handle.scheduler, Instant::now());
    let (cancelled, lost_before) =
        (awaited_jobs(scheduler).saturating_sub(ours), lost_so_far(scheduler));
    scheduler.limits.stop();
    let pooled = handle.parts().blocking.jobs().into_iter().map(|(job, _)| job);
    scheduler.registered().chain(pooled).for_each(|job| job.cancel_for_shutdown());
    scheduler.terminate_if_done();
    // Jobs may outlast this call. The caller plays no worker, or one could hold it past its limit.
    mem::forget(scheduler.keep_callers_worker());

    let left = || limit.saturating_sub(start.elapsed());
    if watch(left(), || awaited_jobs(scheduler) <= ours) && ours + virtual_threads(scheduler) == 0 {
        watch(left(), || scheduler.alarm.reactor.is_closed());
        join_threads(scheduler);
    }
    let caller = context::current_job().id();
    let remaining = handle
        .jobs()
        .into_iter()
        .filter(|job| job.id != caller && job.kind != JobKind::VirtualThread)
        .collect();
    let interrupted = scheduler.limits.cut_short.load(Relaxed);
    ShutdownReport { cancelled, interrupted, lost: lost_so_far(scheduler) - lost_before, remaining }
}

fn virtual_threads(scheduler: &Scheduler) -> usize {
    scheduler.virtual_threads.load(SeqCst)
}

/// The jobs that have not ended, but for virtual threads. Nothing waits for a thread unasked.
fn awaited_jobs(scheduler: &Scheduler) -> usize {
    scheduler.job_count().saturating_sub(virtual_threads(scheduler))
}

/// One if the caller is an awaited job of this runtime, which cannot end before the shutdown does.
fn own_jobs(handle: &Handle) -> usize {
    if context::running_kind() == Some(JobKind::VirtualThread) {
        return 0;
    }
    let is_ours = |worker: &Worker| Arc::ptr_eq(&worker.scheduler, &handle.scheduler);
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
    let own = |worker: &Worker| (worker.remote().reactor.clone(), worker.scheduler.clock.now());
    let Some((reactor, now)) =
        worker::with(|worker| worker.map(own)).filter(|_| context::on_fiber_stack())
    else {
        return thread::sleep(time);
    };
    let mut entry = None;
    let timer = poll_fn(|cx| {
        if entry.is_none() {
            entry = TimerEntry::new(reactor.clone(), now + time, cx.waker());
        }
        if entry.as_ref().is_some_and(|entry| entry.update(cx.waker())) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    });
    context::shield(|| context::block_on(timer));
}
