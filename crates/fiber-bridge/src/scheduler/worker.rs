//! The loop of a thread that plays a worker.
//!
//! The thread's own stack resumes suspended jobs, drives the reactor and sleeps. Every other job is
//! polled on a pooled carrier, one after another with no switch between them. A job that waits keeps
//! that carrier, and the worker takes another for the next.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::activity::{Activity, Count};
use super::idle::Need;
use super::role::Term;
use super::search::Search;
use super::tuning::{BALANCE_PERIOD, DRIVE_PERIOD, FLUSH_PERIOD, INJECTED_BATCH, MAX_STRIDE};
use super::{Remote, Scheduler};
use crate::carrier::{Cache, Running};
use crate::context::run::{self, Switch};
use crate::context::{self, Host, WaitMode};
use crate::job::{JobId, Priority, Runnable, WaitReason};
use crate::sys::Process;

/// Calls `f` with the worker that this code runs on, if there is one. `f` must not wait.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
    context::with_host(|host| f(host.map(of_host).filter(|worker| !worker.process.is_ancestor())))
}

/// [`with`] between two jobs, where a forked child never gets.
#[inline(always)]
fn between_jobs<R>(f: impl FnOnce(&Worker) -> R) -> R {
    context::with_host(|host| f(of_host(host.expect("jobs are polled by workers"))))
}

#[inline(always)]
fn of_host(host: &Host) -> &Worker {
    // SAFETY: only `Worker::enter` makes hosts, each for a worker that outlasts it.
    unsafe { &*host.worker.get().cast() }
}

/// One thread's stay as a worker. It lasts beyond the thread's term, while a job holds the thread.
pub(crate) struct Worker {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) index: usize,
    process: Process,
    remote: NonNull<Remote>,
    pub(super) term: Cell<Term>,
    pub(super) activity: Arc<Activity>,
    pub(super) host: Host,
    pub(super) carriers: Cache,
    /// The root future of the thread's own `block_on`, if it is a caller.
    root: Option<JobId>,
    /// The job that has just had a turn, and is ready for another.
    again: Cell<Option<Runnable>>,
    /// Jobs that the running one has spawned.
    spawns: Cell<usize>,
    pace: Pace,
    pub(super) search: Search,
}

/// When a worker last did what it does by the clock.
struct Pace {
    /// Turns until the clock is read again, and how many there were to begin with.
    countdown: Cell<u32>,
    stride: Cell<u32>,
    read_at: Cell<Instant>,
    /// `read_at` in the runtime's milliseconds.
    stamp: Cell<u32>,
    driven_at: Cell<Instant>,
    balanced_at: Cell<Instant>,
    flushed_at: Cell<Instant>,
}

/// Has this thread play a worker until it loses the role, or nobody needs it to.
pub(super) fn play(scheduler: &Arc<Scheduler>, index: usize, term: Term) {
    let body = AssertUnwindSafe(|| {
        // SAFETY: this is a thread of the scheduler's, on its own stack.
        unsafe {
            Worker::enter(scheduler, index, None, |worker| {
                worker.take_role(term);
                let _no_root = worker.run(&|| !scheduler.needs_thread_for(index));
            });
        }
    });
    // The jobs in its hands would be lost.
    panic::catch_unwind(body).unwrap_or_else(|_| std::process::abort());
}

impl Worker {
    /// Calls `body` as a worker that has no role yet.
    ///
    /// # Safety
    ///
    /// The caller must not be on a carrier.
    pub(super) unsafe fn enter(
        scheduler: &Arc<Scheduler>,
        index: usize,
        root: Option<JobId>,
        body: impl FnOnce(&Worker),
    ) {
        let (now, (key, activity)) = (Instant::now(), scheduler.roster.enter(index));
        let [read_at, driven_at, balanced_at, flushed_at] = [now; 4].map(Cell::new);
        let [countdown, stride, stamp] = [1, 1, scheduler.clock.stamp(now)].map(Cell::new);
        // A job that forks still refers to it, and glibc reuses this stack in the child.
        let worker = Box::new(Worker {
            scheduler: scheduler.clone(),
            index,
            process: scheduler.limits.process,
            remote: NonNull::from(&scheduler.workers[index]),
            term: Cell::default(),
            host: Host::new(activity.carrier_thread.clone()),
            activity,
            carriers: Cache::new(scheduler.carriers.clone()),
            root,
            again: Cell::new(None),
            spawns: Cell::new(0),
            pace: Pace { countdown, stride, read_at, stamp, driven_at, balanced_at, flushed_at },
            search: Search::new(scheduler),
        });
        worker.host.worker.set(ptr::from_ref(&*worker).cast());
        // SAFETY: passed on to the caller.
        unsafe { worker.host.enter(|| body(&worker)) };
        worker.carriers.flush();
        worker.vacate();
        scheduler.roster.leave(key);
        scheduler.terminate_if_done();
        if scheduler.is_terminated() {
            scheduler.alarm.ring();
        }
    }

    /// Begins a term that has been given to this thread.
    pub(super) fn take_role(&self, term: Term) {
        self.term.set(term);
        let mut holder = self.remote().holder.lock();
        if self.has_role() {
            *holder = Some((term, self.activity.clone()));
        }
        drop(holder);
        // Whatever the last holder queues from now on, it sees that it has to wake this one for.
        self.remote().queue.synchronize();
        self.scheduler.alarm.ring_if_asleep();
    }

    /// Leaves the role, if this thread still has it, and its queue to the other workers.
    fn vacate(&self) {
        if self.has_role() {
            self.remote().role.vacate(self.term.get());
            if self.remote().queue.stealable() > 0 {
                self.scheduler.call_idle(Need::Backlog);
            }
            self.scheduler.alarm.ring_if_asleep();
        }
    }

    /// Passes the role to a spare thread, for a job that is about to block this one.
    pub(crate) fn hand_over(&self) {
        // Only the watchdog keeps a paused clock going for a job that is held.
        if self.has_role() && !self.scheduler.clock.is_paused() {
            let _watchdog_tries_again = self.scheduler.hand_over(self.index, self.term.get());
        }
    }

    #[inline]
    pub(super) fn has_role(&self) -> bool {
        self.remote().role.is_held_in(self.term.get())
    }

    #[inline]
    pub(crate) fn remote(&self) -> &Remote {
        // SAFETY: it lies in the scheduler, which this worker keeps alive.
        unsafe { self.remote.as_ref() }
    }

    /// Whether the next job can be picked with no look at anything else.
    #[inline(always)]
    fn may_go_on(&self) -> bool {
        self.pace.countdown.get() > 0 && self.has_role() && !self.remote().is_late.load(Relaxed)
    }

    /// Runs jobs until the role is lost, it is `done`, or the thread's own root future is next.
    pub(super) fn run(&self, done: &dyn Fn() -> bool) -> Option<Runnable> {
        let mut next = None;
        loop {
            if next.is_none() && !self.may_go_on() {
                if !self.has_role() || done() {
                    self.again.take().into_iter().for_each(|job| self.enqueue(job));
                    return None;
                }
                self.look_at_clock();
            }
            match next.take().or_else(|| self.pick()) {
                Some(job) if job.root().is_some() && self.root == Some(job.id()) => {
                    return Some(job);
                }
                Some(job) if job.root().is_some() => self.scheduler.return_root(job),
                Some(job) => next = self.dispatch(job),
                None => {
                    self.idle(done);
                    if done() {
                        return None;
                    }
                }
            }
        }
    }

    /// Gives a job one turn. If that led on to one that has to start from here, returns it.
    #[inline(always)]
    fn dispatch(&self, job: Runnable) -> Option<Runnable> {
        let switch = if job.is_suspended() {
            self.begin_turn(&job);
            match usize::from(job.suspended_on.load(Relaxed)) {
                index if index == self.index => self.activity.bump(Count::Resumptions),
                index => _ = self.scheduler.workers[index].moved_away.fetch_add(1, Relaxed),
            }
            run::resume(job)
        } else {
            self.start(job)?
        };
        match switch {
            Switch::Returned(carrier, next) => {
                self.carriers.put(carrier);
                next
            }
            Switch::Suspended(job) => {
                job.suspended_on.store(self.index as u16, Relaxed);
                self.activity.bump(Count::Suspensions);
                self.end_turn(Some(job));
                None
            }
        }
    }

    /// Polls a job on a pooled carrier, or here if there is none.
    #[inline(never)]
    fn start(&self, job: Runnable) -> Option<Switch> {
        match self.carriers.take(job.own_carrier()) {
            Ok(carrier) => {
                // SAFETY: the job is `Send`, and `carry` finds its worker anew after each poll.
                return Some(unsafe { run::start(carrier, |running| carry(job, running)) });
            }
            // The root future is in the middle of using this thread's own thread-locals.
            Err(_) if self.root.is_some() => {
                self.enqueue(job);
                self.vacate();
            }
            Err(limit) => poll(job, WaitMode::Denied(limit)),
        }
        None
    }

    #[inline]
    pub(super) fn begin_turn(&self, job: &Runnable) {
        self.activity.begin(job);
        self.pace.countdown.set(self.pace.countdown.get().saturating_sub(1));
        self.spawns.set(0);
    }

    /// Ends the turn of a job that is pending, or has finished.
    #[inline(always)]
    pub(super) fn end_turn(&self, pending: Option<Runnable>) {
        let Some(job) = pending else {
            self.activity.end();
            return self.activity.bump(Count::Finished);
        };
        if self.spawns.get() > 0 && job.reason() == WaitReason::Join && self.has_role() {
            self.remote().queue.adopt(self.spawns.get());
        }
        if job.take_exhausted() {
            // That was a long turn, and the next may be another.
            self.pace.countdown.set(0);
        }
        self.remote().registry.enrol(&job, &self.scheduler.limits);
        match job.park(self.pace.stamp.get()) {
            Some(job) if self.has_role() => self.again.set(Some(job)),
            Some(job) => self.enqueue(job),
            None => {}
        }
        // Only now, or a paused clock could find the job neither running nor queued.
        self.activity.end();
    }

    /// Queues a job of this runtime that is ready.
    #[inline]
    pub(super) fn enqueue(&self, job: Runnable) {
        if job.worker().is_some_and(|index| index != self.index) {
            return self.scheduler.send(job);
        }
        if self.remote().queue.push(job) {
            self.scheduler.call_idle(Need::Backlog);
        }
        self.tell_successor();
    }

    /// Follows each push: either the role's next holder sees the job, or this sees that there is one.
    #[inline]
    pub(super) fn tell_successor(&self) {
        if !self.has_role() {
            self.remote().wake();
        }
    }

    /// Queues a new job.
    #[inline]
    pub(crate) fn spawn(&self, job: Runnable) {
        self.activity.bump(Count::Spawned);
        // Those that a report would otherwise miss, or fail to name.
        if job.worker().is_some() || job.name().is_some() {
            self.remote().registry.enrol(&job, &self.scheduler.limits);
        }
        let is_in_line = job.worker().is_none() && job.priority() == Priority::Normal;
        self.spawns.set(self.spawns.get() + usize::from(is_in_line));
        self.enqueue(job);
    }

    #[inline(always)]
    fn pick(&self) -> Option<Runnable> {
        let queue = &self.remote().queue;
        // A worker that has jobs takes injected ones when it looks at the clock.
        if queue.len() == 0 && self.has_injected() {
            self.take_injected();
        }
        let Some(again) = self.again.take() else { return queue.pop() };
        let (next, is_first_stealable) = queue.exchange(again);
        if is_first_stealable {
            self.scheduler.call_idle(Need::Backlog);
        }
        next
    }

    #[inline]
    pub(super) fn has_injected(&self) -> bool {
        !self.scheduler.injector.1.is_empty()
    }

    #[inline(never)]
    pub(super) fn take_injected(&self) {
        let (injector, queue) = (&self.scheduler.injector.1, &self.remote().queue);
        let share = injector.len().div_ceil(self.scheduler.workers.len()).min(INJECTED_BATCH);
        injector.try_iter().take(share).for_each(|job| _ = queue.push(job));
        self.tell_successor();
        let again = self.again.take();
        // A lone job is about to run here, and not worth waking a thief for.
        if queue.len() + usize::from(again.is_some()) > 1 {
            self.scheduler.call_idle(Need::Backlog);
        }
        self.again.set(again);
    }

    /// Reads the clock, and does what is due. The stride adapts so that this happens a few times in
    /// a period, whether turns take nanoseconds or milliseconds.
    #[inline(never)]
    fn look_at_clock(&self) {
        let (pace, now) = (&self.pace, Instant::now());
        let (elapsed, stride) = (now - pace.read_at.get(), pace.stride.get());
        pace.stride.set(match elapsed {
            _ if elapsed > 4 * DRIVE_PERIOD => 1,
            _ if elapsed > DRIVE_PERIOD => (stride / 4).max(1),
            _ if elapsed < DRIVE_PERIOD / 4 => (stride * 2).min(MAX_STRIDE),
            _ => stride,
        });
        self.set_time(now);
        if self.remote().is_late.load(Relaxed) {
            self.remote().is_late.store(false, Relaxed);
        }
        if self.has_injected() {
            self.take_injected();
        }
        let is_due = |last: &Cell<Instant>, period| {
            let is_due = now - last.get() >= period;
            is_due.then(|| last.set(now)).is_some()
        };
        if is_due(&pace.driven_at, DRIVE_PERIOD) {
            self.remote().reactor.turn_if_used();
        }
        if is_due(&pace.balanced_at, BALANCE_PERIOD) {
            self.balance();
        }
        if is_due(&pace.flushed_at, FLUSH_PERIOD) {
            self.carriers.flush();
        }
    }

    fn set_time(&self, now: Instant) {
        self.pace.countdown.set(self.pace.stride.get());
        self.pace.read_at.set(now);
        self.pace.stamp.set(self.scheduler.clock.stamp(now));
    }

    /// Notes that the reactor has just been driven.
    pub(super) fn woke_at(&self, now: Instant) {
        self.set_time(now);
        self.pace.driven_at.set(now);
    }
}

/// Polls jobs on the running carrier, and returns the first that cannot be polled on it.
fn carry(mut job: Runnable, carrier: Running) -> Option<Runnable> {
    loop {
        let is_unusual = job.own_carrier().is_some();
        poll(job, WaitMode::Carrier(carrier));
        job = between_jobs(|worker| (worker.may_go_on() && !is_unusual).then(|| worker.pick()))??;
        if job.is_suspended() || job.own_carrier().is_some() || job.root().is_some() {
            return Some(job);
        }
    }
}

/// Polls a job once. One that waits may come back from this on another worker.
#[inline(always)]
fn poll(job: Runnable, mode: WaitMode<'_>) {
    let limits = between_jobs(|worker| {
        worker.begin_turn(&job);
        &raw const *worker.scheduler.limits
    });
    // SAFETY: the limits last while any worker of the runtime does, and only those run its jobs.
    // The job is not suspended, and it is `Send`, since it is no root future.
    let pending = unsafe { run::poll(job, &*limits, mode) };
    between_jobs(|worker| worker.end_turn(pending));
}
