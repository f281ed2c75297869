//! The record of a job that is being polled, and how it waits.

use std::any::Any;
use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::cancel::{Interruption, Trigger};
use super::current::Current;
use super::grace::Grace;
use super::{Limits, budget};
use crate::carrier::{CarrierError, Running};
use crate::integrations::tokio;
use crate::job::{Job, JobKind, Park, Runnable, WakeBits};

/// How often a thread looks for its wake-up before it prepares to sleep: a few microseconds.
const THREAD_SPINS: u32 = 100;
/// How often a job that holds a worker's thread looks whether its runtime is stopping. No list
/// need hold such a job, so a shutdown may not find it.
const HOLD_PERIOD: Duration = Duration::from_millis(10);

/// How a job waits in the middle of a poll.
#[derive(Clone, Copy)]
pub(crate) enum WaitMode<'a> {
    /// It suspends the carrier that it is on.
    Carrier(Running),
    /// It parks its thread.
    Thread,
    /// It is on a worker's own stack, because no carrier could be had. It panics if it may.
    Denied(CarrierError),
    /// It calls this, which parks the job, runs others, and returns when it is the job's turn.
    Caller(&'a dyn Fn(Runnable) -> Runnable),
}

/// One poll of a job. It lives on the stack that the poll runs on.
pub(super) struct PollContext {
    /// Borrowed from the runner.
    job: ManuallyDrop<Job>,
    limits: NonNull<Limits>,
    /// Its lifetime is that of the call that made the context.
    mode: WaitMode<'static>,
    /// The poll that this one is inside, or that has resumed it.
    pub(super) parent: Cell<*const PollContext>,
    /// The runtime that `with_runtime` has entered.
    pub(super) runtime: Cell<Option<NonNull<dyn Any>>>,
    /// The innermost deadline that applies.
    pub(super) trigger: Cell<*const Trigger>,
    /// The grace after the job's cancellation.
    pub(super) grace: Grace,
    /// The blocking call that is waiting.
    pub(super) site: Cell<&'static Location<'static>>,
    pub(super) budget: Cell<i16>,
    /// Whether a `block_on` is under way, so that another would be nested.
    pub(super) waiting: Cell<bool>,
    pub(super) shielded: Cell<bool>,
    pub(super) no_unwind: Cell<bool>,
    /// Whether libc's blocking calls may suspend the job.
    pub(super) interposed: Cell<bool>,
    /// What has failed a hooked call whose caller may panic at that. Such a panic stands for it.
    pub(super) failed_hook: Cell<Option<Interruption>>,
    /// Whether the job's destructors are running. They may wait, but must not be unwound.
    pub(super) ending: Cell<bool>,
    /// Whether an interruption would be caught before it left the destructor that it is in.
    pub(super) is_caught: Cell<bool>,
    /// Whether a cancellation has reached the job's code.
    pub(super) was_interrupted: Cell<bool>,
    /// Whether a task is to be suspended at its `.await`s too.
    pub(super) keeps_carrier: Cell<bool>,
    has_permit: Cell<bool>,
}

impl PollContext {
    /// Calls `f` as `job`.
    ///
    /// # Safety
    ///
    /// The caller must be the job's runner. A carrier in `mode` must be the one that it is on, and
    /// no other poll may be under way there.
    #[inline]
    pub(super) unsafe fn enter<R>(
        job: &Job,
        limits: &Limits,
        mode: WaitMode<'_>,
        f: impl FnOnce(&PollContext) -> R,
    ) -> R {
        if let WaitMode::Carrier(carrier) = mode {
            carrier.label(job.note());
        }
        let is_hooked = limits.interposed && job.kind() == JobKind::Fiber;
        let running = PollContext {
            // SAFETY: it is never dropped, and `job` outlives it.
            job: ManuallyDrop::new(unsafe { Job::from_raw(job.as_raw()) }),
            limits: NonNull::from(limits),
            // SAFETY: only the lifetime changes, and the context does not outlive this call.
            mode: unsafe { mem::transmute::<WaitMode<'_>, WaitMode<'static>>(mode) },
            parent: Cell::new(ptr::null()),
            runtime: Cell::new(None),
            trigger: Cell::new(ptr::null()),
            grace: Grace::default(),
            site: Cell::new(job.site()),
            budget: Cell::new(budget::FULL),
            waiting: Cell::new(false),
            shielded: Cell::new(false),
            no_unwind: Cell::new(false),
            interposed: Cell::new(is_hooked && matches!(mode, WaitMode::Carrier(_))),
            failed_hook: Cell::new(None),
            ending: Cell::new(false),
            is_caught: Cell::new(false),
            was_interrupted: Cell::new(false),
            keeps_carrier: Cell::new(false),
            has_permit: Cell::new(false),
        };
        // SAFETY: the guard takes the context out again, and leaves its parent, which outlasts it.
        running.parent.set(unsafe { Current::replace_poll(&running) });
        let _leave = scopeguard::guard(&running, |running| {
            running.release_permit();
            // SAFETY: as above.
            unsafe { Current::replace_poll(running.parent.get()) };
        });
        f(&running)
    }

    #[inline]
    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    #[inline]
    pub(super) fn limits(&self) -> &Limits {
        // SAFETY: `enter` borrows them for as long as the context exists.
        unsafe { self.limits.as_ref() }
    }

    /// Whether this is a child that the job has forked. It waits there as a plain thread does.
    #[inline(always)]
    pub(super) fn has_forked(&self) -> bool {
        self.limits().process.is_ancestor()
    }

    /// Whether a wait leaves the thread free for other jobs.
    #[inline]
    pub(super) fn can_suspend(&self) -> bool {
        matches!(self.mode, WaitMode::Carrier(_) | WaitMode::Caller(_)) && !self.has_forked()
    }

    #[inline]
    pub(super) fn is_on_carrier(&self) -> bool {
        matches!(self.mode, WaitMode::Carrier(_))
    }

    #[inline]
    pub(super) fn shares_thread_locals(&self) -> bool {
        matches!(self.mode, WaitMode::Carrier(carrier) if carrier.shares_thread_locals())
    }

    /// Makes sure that the job may keep the carrier it is on.
    #[inline]
    pub(super) fn claim_carrier(&self) -> Result<(), CarrierError> {
        match (self.mode, self.limits().max_fibers) {
            (WaitMode::Denied(error), _) => Err(error),
            (WaitMode::Carrier(_), Some(max)) if !self.has_permit.get() => {
                self.limits().take_permit(if self.must_wait() { usize::MAX } else { max })?;
                self.has_permit.set(true);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn release_permit(&self) {
        if self.has_permit.replace(false) {
            self.limits().release_permit();
        }
    }

    /// Whether a panic in place of a wait would lose a flush, free a buffer that C code holds, or
    /// abort the process.
    fn must_wait(&self) -> bool {
        self.shielded.get() || self.no_unwind.get() || self.ending.get() || thread::panicking()
    }

    /// Panics for want of a carrier, unless the job must wait.
    #[cold]
    #[inline(never)]
    pub(super) fn refuse(&self, limit: CarrierError) {
        assert!(self.must_wait(), "block_on cannot suspend this task: {limit}");
    }

    /// Waits for one of `listen`. With none, it lets other jobs run first. It may return early.
    ///
    /// # Panics
    ///
    /// If a task can have no carrier to keep, or tokio no thread to go on with.
    #[inline(always)]
    pub(super) fn suspend(&self, listen: WakeBits) {
        let carrier = match self.mode {
            WaitMode::Carrier(carrier)
                if self.limits().max_fibers.is_none()
                    && !carrier.shares_thread_locals()
                    && !self.has_forked() =>
            {
                Some(carrier)
            }
            _ => self.claim_or_wait_here(listen),
        };
        let Some(carrier) = carrier else { return };
        self.job.listen.set(listen);
        // SAFETY: this is that carrier, and it can be suspended. Its resumer greets it with what is
        // current there, which lasts until it comes back.
        unsafe {
            let resumer = carrier.suspend(self.job.note()).cast::<Current>().read();
            self.parent.set(resumer.poll);
            Current { poll: self, ..resumer }.set();
        }
        self.budget.set(budget::FULL);
    }

    /// Returns the carrier if the job may keep it, and otherwise waits without one.
    #[inline(never)]
    fn claim_or_wait_here(&self, listen: WakeBits) -> Option<Running> {
        match (self.mode, self.claim_carrier()) {
            _ if self.has_forked() => self.hold_thread(listen),
            (WaitMode::Carrier(carrier), Ok(())) if carrier.can_suspend_here() => {
                return Some(carrier);
            }
            // Jobs that share the thread's locals would take this panic for their own.
            (WaitMode::Caller(run_others), _) if !thread::panicking() => {
                self.job.listen.set(listen);
                // SAFETY: the runner lies unused further up this stack until its double is back.
                let _double = run_others(unsafe { Runnable::from_raw(self.job.as_raw()) });
            }
            (_, Ok(())) => self.hold_thread(listen),
            (_, Err(limit)) => {
                self.refuse(limit);
                self.hold_thread(listen);
            }
        }
        self.budget.set(budget::FULL);
        None
    }

    fn hold_thread(&self, listen: WakeBits) {
        let job = self.job();
        if listen == WakeBits::NONE {
            return thread::yield_now();
        }
        if job.state.park_on_thread(listen) == Park::Woken {
            return;
        }
        (0..THREAD_SPINS).take_while(|_| job.is_parked()).for_each(|_| hint::spin_loop());
        if !job.is_parked() {
            return;
        }
        let park = |limit: Option<Duration>| {
            let deadline = limit.map(|limit| Instant::now() + limit);
            while job.is_parked() {
                match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                    Some(None) => return false,
                    left => job.parker.park_for(left.flatten()),
                };
            }
            true
        };
        // However this ends, the job is no longer parked afterwards.
        let _unpark = scopeguard::guard((), |()| {
            if job.is_parked() {
                job.wake(WakeBits::NUDGE);
            }
        });
        if !matches!(self.mode, WaitMode::Thread) {
            park(Some(HOLD_PERIOD));
        } else if let Err(limit) = tokio::hold_thread(self.site.get(), !self.must_wait(), &park) {
            panic!("cannot wait at {}: {limit}", self.site.get());
        }
    }
}

/// Calls `f` with `cell` set to `value`.
#[inline(always)]
pub(super) fn with_value<T: Copy, R>(cell: &Cell<T>, value: T, f: impl FnOnce() -> R) -> R {
    let _restore = scopeguard::guard(cell.replace(value), |before| cell.set(before));
    f()
}
