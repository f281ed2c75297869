//! How a job waits in the middle of a poll: by suspending its carrier, by running other jobs, or by
//! holding its thread.

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::poll_context::{Current, FULL_BUDGET, PollContext, WaitMode};
use crate::carrier::{CarrierError, Running};
use crate::integrations::tokio;
use crate::job::{Park, Runnable, WakeBits};

/// How often a thread looks for its wake-up before it prepares to sleep: a few microseconds.
const THREAD_SPINS: u32 = 100;
/// How often a job that holds a worker's thread looks whether its runtime is stopping. No list
/// need hold such a job, so a shutdown may not find it.
const HOLD_PERIOD: Duration = Duration::from_millis(10);

impl PollContext {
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

    /// Whether a panic in place of a wait would lose a flush, free a buffer that C code holds, or
    /// abort the process.
    fn must_wait(&self) -> bool {
        self.interrupts.shielded.get()
            || self.interrupts.no_unwind.get()
            || self.interrupts.ending.get()
            || thread::panicking()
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
        self.job().listen.set(listen);
        // SAFETY: this is that carrier, and it can be suspended. Its resumer greets it with what is
        // current there, which lasts until it comes back.
        unsafe {
            let resumer = carrier.suspend(self.job().note()).cast::<Current>().read();
            self.parent.set(resumer.poll);
            Current { poll: self, ..resumer }.set();
        }
        self.budget.set(FULL_BUDGET);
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
                self.job().listen.set(listen);
                // SAFETY: the runner lies unused further up this stack until its double is back.
                let _double = run_others(unsafe { Runnable::from_raw(self.job().as_raw()) });
            }
            (_, Ok(())) => self.hold_thread(listen),
            (_, Err(limit)) => {
                self.refuse(limit);
                self.hold_thread(listen);
            }
        }
        self.budget.set(FULL_BUDGET);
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
