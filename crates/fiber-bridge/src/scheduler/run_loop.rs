//! The loop of a thread that plays a worker.
//!
//! The thread's own stack resumes suspended jobs, drives the reactor and sleeps. Every other job is
//! polled on a pooled carrier, one after another with no switch between them. A job that waits keeps
//! that carrier, and the worker takes another for the next.

use std::hint::cold_path;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::activity::Count;
use super::role::Term;
use super::shared::Scheduler;
use super::worker::{Worker, between_jobs};
use crate::carrier::{CarrierError, Running};
use crate::context::switch::{self, Base, Switch};
use crate::context::{Place, WaitMode, run};
use crate::job::Runnable;

/// Has this thread play a worker until it loses the role, or nobody needs it to. Says whether the
/// thread is fit to play another.
pub(super) fn play(scheduler: &Arc<Scheduler>, index: usize, term: Term) -> bool {
    let mut is_spent = false;
    let body = AssertUnwindSafe(|| {
        // SAFETY: this is a thread of the scheduler's, on its own stack.
        unsafe {
            Worker::enter(scheduler, index, None, |worker| {
                worker.take_role(term);
                let _no_root = worker.run(&|| !scheduler.needs_thread_for(index));
                is_spent = worker.is_spent.get();
            });
        }
    });
    // The jobs in its hands would be lost.
    panic::catch_unwind(body).unwrap_or_else(|_| std::process::abort());
    !is_spent
}

impl Worker {
    /// Whether the next job can be picked with no look at anything else.
    #[inline(always)]
    fn may_go_on(&self) -> bool {
        self.pace.is_in_stride() && self.has_role() && !self.remote().is_late.load(Relaxed)
    }

    /// Runs jobs until the role is lost, it is `done`, or the thread's own root future is next.
    pub(super) fn run(&self, done: &dyn Fn() -> bool) -> Option<Runnable> {
        // SAFETY: a worker's loop is on no carrier, and this is used in it alone.
        let (base, mut next) = (unsafe { Base::here() }, None);
        loop {
            if next.is_none() && !self.may_go_on() {
                if !self.has_role() || done() {
                    self.again.take().into_iter().for_each(|job| self.leave_to_successor(job));
                    return None;
                }
                self.look_at_clock();
            }
            match next.take().or_else(|| self.pick(self.again.take())) {
                Some(job) if job.is_suspended() => next = self.resume_all(job, &base),
                Some(job) if job.root().is_some() && self.root == Some(job.id()) => {
                    return Some(job);
                }
                Some(job) if job.root().is_some() => self.scheduler.return_root(job),
                Some(job) => next = self.start(job).and_then(|switch| self.take_stock(switch)),
                None => {
                    self.idle(done);
                    if done() {
                        return None;
                    }
                }
            }
        }
    }

    /// Resumes one job after another, and returns the first that is not suspended.
    ///
    /// The compiler inlines `generator`'s switch only into a loop that it sees to be hot. Otherwise
    /// the processor mispredicts a return on each side of every switch.
    #[inline(always)]
    fn resume_all(&self, mut job: Runnable, base: &Base) -> Option<Runnable> {
        loop {
            self.begin_turn(&job);
            match usize::from(job.suspended_on.load(Relaxed)) {
                index if index == self.index => self.activity.bump(Count::Resumptions),
                index => {
                    cold_path();
                    self.scheduler.workers[index].moved_away.fetch_add(1, Relaxed);
                }
            }
            match self.take_stock(base.resume(job)) {
                Some(next) if next.is_suspended() => job = next,
                other => {
                    cold_path();
                    return other;
                }
            }
        }
    }

    /// Ends a stay on a carrier, and returns the next job if that has been picked.
    #[inline(always)]
    fn take_stock(&self, switch: Switch) -> Option<Runnable> {
        match switch {
            Switch::Returned(carrier, next) => {
                cold_path();
                self.carriers.put(carrier);
                next
            }
            Switch::Suspended(job) => {
                job.suspended_on.store(self.index as u16, Relaxed);
                self.activity.bump(Count::Suspensions);
                self.end_turn_and_pick(Some(job))
            }
        }
    }

    /// Ends a turn, and picks the next job unless the worker has to look at something else first.
    #[inline(always)]
    fn end_turn_and_pick(&self, pending: Option<Runnable>) -> Option<Runnable> {
        let again = self.put_away(pending);
        if !self.may_go_on() && !self.renew_stride() {
            self.hold_over(again);
            return None;
        }
        self.activity.end();
        self.pick(again)
    }

    /// Polls a job on a pooled carrier, or here if there is none.
    #[inline(never)]
    fn start(&self, job: Runnable) -> Option<Switch> {
        let reserved = job.thread().and_then(|thread| thread.carrier.lock().take());
        match reserved.map_or_else(|| self.carriers.take(job.own_carrier()), Ok) {
            Ok(carrier) => {
                // SAFETY: the job is `Send`, and `carry` finds its worker anew after each poll.
                return Some(unsafe { switch::start(carrier, |running| carry(job, running)) });
            }
            // The root future is in the middle of using this thread's own thread-locals.
            Err(_) if self.root.is_some() => {
                self.leave_to_successor(job);
                self.vacate();
            }
            Err(limit) => self.poll_here(job, limit),
        }
        None
    }

    #[cold]
    fn poll_here(&self, job: Runnable, limit: CarrierError) {
        self.begin_turn(&job);
        // SAFETY: the job is not suspended, and it is `Send`, since it is no root future.
        self.end_turn(unsafe { run::poll(job, &self.scheduler.limits, WaitMode::Denied(limit)) });
    }

    /// Takes the job that has the next turn. `again` has had the last, and is ready for another.
    #[inline(always)]
    fn pick(&self, again: Option<Runnable>) -> Option<Runnable> {
        let queue = &self.remote().queue;
        // A worker that has jobs takes injected ones when it looks at the clock.
        let Some(again) = again else {
            return queue.pop().or_else(|| self.take_injected(false).then(|| queue.pop())?);
        };
        if queue.is_empty() && !self.take_injected(true) {
            return Some(again);
        }
        let (next, is_first_stealable) = queue.exchange(again);
        self.announce(is_first_stealable);
        Some(next)
    }

    /// Begins a stride if [`look_at_clock`](Self::look_at_clock) would do no more than that. It saves
    /// leaving a carrier. Whether the worker is `done` is then asked when the reactor is next due.
    #[cold]
    fn renew_stride(&self) -> bool {
        let now = Instant::now();
        let is_free = self.has_role()
            && !self.remote().is_late.load(Relaxed)
            && !self.has_injected()
            && !self.pace.is_anything_due(now);
        if is_free {
            self.pace.next_stride(&self.scheduler.clock, now);
        }
        is_free
    }

    /// Reads the clock, and does what is due.
    #[inline(never)]
    fn look_at_clock(&self) {
        let now = Instant::now();
        self.pace.next_stride(&self.scheduler.clock, now);
        if self.remote().is_late.load(Relaxed) {
            self.remote().is_late.store(false, Relaxed);
        }
        let again = self.again.take();
        self.take_injected(again.is_some());
        self.again.set(again);
        if self.pace.drive.tick(now) {
            self.remote().reactor.drive_if_used();
        }
        if self.pace.balance.tick(now) {
            self.balance();
        }
        if self.pace.flush.tick(now) {
            self.carriers.flush();
        }
    }
}

/// Polls jobs on the running carrier, and returns the first that cannot be polled on it.
fn carry(mut job: Runnable, carrier: Running) -> Option<Runnable> {
    // SAFETY: it stays in this function, whose every poll is given it.
    let place = unsafe { Place::here() };
    let limits = between_jobs(&place, |worker| {
        worker.begin_turn(&job);
        &raw const *worker.scheduler.limits
    });
    // The next job may need another stack, or find a better identity idle.
    let is_unusual = job.own_carrier().is_some() || carrier.is_last_resort();
    loop {
        // SAFETY: the limits last while any worker of the runtime does, and only those run its jobs.
        // The job is not suspended, and it is `Send`, since it is no root future.
        let pending = unsafe { run::poll_at(&place, job, &*limits, WaitMode::Carrier(carrier)) };
        // A job that has waited may have come back on another worker.
        let next = between_jobs(
            &place,
            #[inline(always)]
            |worker| {
                if is_unusual {
                    worker.end_turn(pending);
                    return Break(None);
                }
                match worker.end_turn_and_pick(pending) {
                    Some(job) if !needs_own_start(&job) => {
                        worker.begin_turn(&job);
                        Continue(job)
                    }
                    other => Break(other),
                }
            },
        );
        match next {
            Continue(next) => job = next,
            Break(other) => return other,
        }
    }
}

#[inline(always)]
fn needs_own_start(job: &Runnable) -> bool {
    job.is_suspended() || job.own_carrier().is_some() || job.root().is_some()
}
