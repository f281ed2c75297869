//! How a job waits in the middle of a poll: by suspending its carrier, by running other jobs, or by
//! holding its thread.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::poll_context::{FULL_BUDGET, PollContext, Resumer, WaitMode};
use crate::carrier::{CarrierError, Running};
use crate::integrations::tokio;
use crate::job::{JobKind, Park, Runnable, ThreadPart, WakeBits};
use crate::sys::thread::KeepErrno;

/// How often a thread looks for its wake-up before it prepares to sleep: a few microseconds.
const THREAD_SPINS: u32 = 100;
/// How often a job that holds a worker's thread looks whether its runtime is stopping. No list
/// need hold such a job, so a shutdown may not find it.
const HOLD_PERIOD: Duration = Duration::from_millis(10);

impl PollContext {
    /// Whether [`claim_carrier`](Self::claim_carrier) has anything to do.
    #[inline(always)]
    pub(super) fn may_lack_carrier(&self) -> bool {
        self.limits().max_fibers.is_some() || matches!(self.mode, WaitMode::Denied(_))
    }

    /// Makes sure that the job may keep the carrier it is on.
    #[inline]
    pub(super) fn claim_carrier(&self) -> Result<(), CarrierError> {
        match (self.mode, self.limits().max_fibers) {
            (WaitMode::Denied(error), _) => Err(error),
            (WaitMode::Carrier(_), Some(max))
                if !self.has_permit.get() && !self.is_virtual_thread() =>
            {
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
                    && !self.is_virtual_thread()
                    && carrier.can_suspend_here()
                    && !self.has_forked() =>
            {
                Some(carrier)
            }
            _ => self.claim_or_wait_here(listen),
        };
        if let Some(carrier) = carrier {
            self.switch_away(carrier, listen);
        }
    }

    #[inline]
    pub(super) fn is_virtual_thread(&self) -> bool {
        self.job().kind() == JobKind::VirtualThread
    }

    /// Whether it is a virtual thread that waits in a call of this library's, as a tokio task may.
    #[inline]
    pub(super) fn may_be_tokios(&self) -> bool {
        let thread = || self.job().thread()?.thread.upgrade();
        self.is_virtual_thread() && thread().is_some_and(|thread| !thread.is_in_hook())
    }

    /// Suspends the carrier that this poll is on, which must be able to suspend here.
    #[inline(always)]
    fn switch_away(&self, carrier: Running, listen: WakeBits) {
        self.job().listen.set(listen);
        // SAFETY: this is that carrier, and it can be suspended. Its resumer greets it with a
        // `Resumer`, which lasts until it comes back.
        unsafe {
            let resumer = &*carrier.suspend(self.job().note()).cast::<Resumer>();
            self.arrive_from(resumer, carrier.shares_thread_locals());
        }
        self.budget.set(FULL_BUDGET);
    }

    /// Returns the carrier if the job may keep it, and otherwise waits without one.
    #[cold]
    #[inline(never)]
    fn claim_or_wait_here(&self, listen: WakeBits) -> Option<Running> {
        match (self.mode, self.claim_carrier()) {
            _ if self.has_forked() => self.hold_thread(listen),
            (WaitMode::Carrier(carrier), _) if let Some(part) = self.job().thread() => {
                self.wait_as_virtual_thread(part, carrier, listen);
            }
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

    /// To tokio a virtual thread is a thread, and may be one of its workers. So this waits as a plain
    /// thread does, but suspends where that would park.
    fn wait_as_virtual_thread(&self, part: &ThreadPart, carrier: Running, listen: WakeBits) {
        let (job, thread) = (self.job(), part.thread.upgrade());
        let Some(thread) = thread else { return self.hold_thread(listen) };
        let switch = |listen| {
            let _errno = KeepErrno::new();
            if !thread.leave() {
                return self.hold_thread(listen);
            }
            self.switch_away(carrier, listen);
            thread.arrive();
        };
        if listen == WakeBits::NONE {
            return switch(listen);
        }
        let hooked_waits = part.hooked_waits.load(Relaxed);
        if thread.is_in_hook() {
            part.hooked_waits.store(hooked_waits.wrapping_add(1), Relaxed);
            return switch(listen);
        }
        if job.state.is_raised(listen) {
            return switch(listen);
        }
        let (site, reason, waker) = (self.site.get(), job.reason(), job.waker(WakeBits::POLL));
        let park = |limit: Option<Duration>| {
            let mut timer = limit.map(part.timer);
            // A wait for one of tokio's locks may have taken a nudge that was meant for this one.
            while part.hooked_waits.load(Relaxed) == hooked_waits {
                let cx = &mut Context::from_waker(&waker);
                if timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
                    return false;
                }
                job.set_reason(reason);
                switch(listen.or(WakeBits::POLL));
                self.budget.set(FULL_BUDGET);
                if job.state.take(WakeBits::POLL) == WakeBits::NONE {
                    break;
                }
            }
            true
        };
        if let Err(limit) = tokio::hold_thread(site, !self.must_wait(), &park) {
            panic!("cannot wait at {site}: {limit}");
        }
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
        if self.is_virtual_thread() {
            park(None);
        } else if !matches!(self.mode, WaitMode::Thread) {
            park(Some(HOLD_PERIOD));
        } else if let Err(limit) = tokio::hold_thread(self.site.get(), !self.must_wait(), &park) {
            panic!("cannot wait at {}: {limit}", self.site.get());
        }
    }
}
