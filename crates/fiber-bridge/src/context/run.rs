//! The runner's side of a job: polling it and finishing it.

use std::hint::cold_path;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::{io, mem, process, thread};

use super::Limits;
use super::cancel::Unwind;
use super::interrupts::Interruption;
use super::poll_context::{Place, PollContext, WaitMode, with_value};
use crate::integrations::Inherited;
use crate::integrations::tokio::Tokio;
use crate::job::{Finish, JobKind, JoinError, Runnable, WaitReason, WakeBits};
use crate::sys::cpu::FloatModes;

/// What wakes a job between two polls.
const BETWEEN_POLLS: WakeBits = WakeBits::POLL.or(WakeBits::NUDGE);

/// Polls a job once, or drops its future if it is cancelled. If it is pending it comes back, to be
/// [parked](Runnable::park).
///
/// # Safety
///
/// The job must not be suspended, and this must be its thread if it has one. A carrier in `mode`
/// must be the one that the caller is on, directly under [`start`](super::switch::start).
#[inline(always)]
pub(crate) unsafe fn poll(job: Runnable, limits: &Limits, mode: WaitMode<'_>) -> Option<Runnable> {
    // SAFETY: passed on to the caller.
    unsafe { poll_at(&Place::here(), job, limits, mode) }
}

/// [`poll`] for a caller that has its [`Place`].
///
/// # Safety
///
/// As for [`poll`].
#[inline(always)]
pub(crate) unsafe fn poll_at(
    place: &Place,
    job: Runnable,
    limits: &Limits,
    mode: WaitMode<'_>,
) -> Option<Runnable> {
    // SAFETY: passed on to the caller. If the carrier is suspended, `job` lies unused on it until
    // `resume` gives its double up.
    let poll = unsafe {
        PollContext::enter(
            &job,
            limits,
            mode,
            place,
            #[inline(always)]
            |running| running.poll(),
        )
    };
    // A caller's thread is not ours to reset, or to end.
    if !matches!(mode, WaitMode::Caller(_)) {
        // A forked child ends with its only thread, and the other jobs are the parent's.
        if limits.process.is_ancestor() {
            process::exit(0);
        }
        FloatModes::DEFAULT.restore();
    }
    if let Poll::Ready(ended) = poll {
        ended.release(job);
        return None;
    }
    job.listen.set(BETWEEN_POLLS);
    Some(job)
}

/// Ends a job that has never run, on this thread: as refused, or else as cancelled. With `limits`,
/// it counts as lost there unless it is joined.
///
/// # Safety
///
/// The job must be new, and this must be its thread if it has one.
#[cold]
pub(crate) unsafe fn reject(job: Runnable, limits: Option<&Limits>, limit: Option<io::Error>) {
    let unjoined = limits.and_then(|limits| limits.unjoined.as_ref()).filter(|_| !job.is_daemon());
    let error = match limit {
        Some(limit) => JoinError::refused(job.label(), limit, unjoined),
        None => JoinError::cancelled(job.label(), unjoined),
    };
    let end = |running: &PollContext| {
        running.fail(error);
        running.finish()
    };
    // SAFETY: passed on to the caller.
    unsafe { PollContext::enter_on_thread(&job, end) }.release(job);
}

/// What has become of the runner's reference to a job that has finished.
#[must_use]
enum Ended {
    Held,
    Released,
}

impl Ended {
    #[inline(always)]
    fn release(self, job: Runnable) {
        if let Ended::Held = self {
            job.release();
        }
    }
}

impl PollContext {
    #[inline(always)]
    fn poll(&self) -> Poll<Ended> {
        loop {
            self.job().state.take(BETWEEN_POLLS);
            self.job().set_reason(WaitReason::Future);
            if self.step_inside_inherited().is_ready() {
                return Poll::Ready(self.finish());
            }
            if !self.keeps_carrier.get() && !self.has_forked() {
                return Poll::Pending;
            }
            self.keep_carrier_until_woken();
        }
    }

    #[cold]
    #[inline(never)]
    fn keep_carrier_until_woken(&self) {
        with_value(&self.interrupts.no_unwind, true, || self.suspend(BETWEEN_POLLS));
    }

    #[inline(always)]
    fn step_inside_inherited(&self) -> Poll<()> {
        // SAFETY: rule 2 of `job`, and only `finish` changes it.
        let own = unsafe { &*self.job().inherited.get() }.as_deref();
        let tokio = self.limits().tokio.as_ref();
        if own.is_some() || tokio.is_some() {
            cold_path();
            if !self.shares_thread_locals()
                && self.job().root().is_none()
                && !self.is_virtual_thread()
            {
                return self.step_inside(own, tokio);
            }
        }
        self.step()
    }

    #[cold]
    #[inline(never)]
    fn step_inside(&self, own: Option<&Inherited>, tokio: Option<&Tokio>) -> Poll<()> {
        let mut poll = Poll::Pending;
        // A subscriber may panic on the way in or out.
        match catch(|| Inherited::enter(own, tokio, &mut || poll = self.step())) {
            Ok(()) => return poll,
            Err(payload) if poll.is_ready() => discard(payload),
            Err(payload) => self.fail(self.error_for(payload)),
        }
        Poll::Ready(())
    }

    /// Polls the future. When it is ready, the job's cell holds its output and nothing else.
    #[inline(always)]
    fn step(&self) -> Poll<()> {
        let job = self.job();
        if self.heeds_cancellation() {
            self.fail_as_cancelled();
            return Poll::Ready(());
        }
        if self.may_lack_carrier()
            && job.kind() == JobKind::Fiber
            && let Err(limit) = self.claim_carrier()
        {
            self.fail(JoinError::refused(
                job.label(),
                limit.into(),
                self.limits().unjoined.as_ref(),
            ));
            return Poll::Ready(());
        }
        job.started.set(true);
        let waker = job.waker(WakeBits::POLL);
        let (cx, ending) = (&mut Context::from_waker(&waker), &self.interrupts.ending);
        // SAFETY: this is the runner, and an unfinished job has its future.
        let ended = match catch(|| unsafe { (job.vtable.poll)(job.as_raw(), cx, ending) }) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(())) => self.destroy_locals(),
            Err(payload) => Err(payload),
        };
        ended.unwrap_or_else(|payload| self.fail(self.error_for(payload)));
        Poll::Ready(())
    }

    #[cold]
    fn fail_as_cancelled(&self) {
        let (job, unjoined) = (self.job(), self.limits().unjoined.as_ref());
        let is_lost = !job.started.get() && !job.state.was_cancel_asked() && !job.is_daemon();
        self.fail(JoinError::cancelled(job.label(), unjoined.filter(|_| is_lost)));
    }

    #[cold]
    fn error_for(&self, payload: Box<dyn std::any::Any + Send>) -> JoinError {
        match payload.is::<Unwind>()
            || self.interrupts.failed_hook.get() == Some(Interruption::CANCELLATION)
        {
            true => JoinError::cancelled(self.job().label(), None),
            false => {
                JoinError::panicked(self.job().label(), payload, self.limits().unjoined.as_ref())
            }
        }
    }

    /// Drops what the job owns, and makes `error` its output. A destructor's panic takes the place
    /// of any error but an earlier panic.
    #[cold]
    fn fail(&self, error: JoinError) {
        self.interrupts.ending.set(true);
        let is_panic = error.is_panic();
        if let Err(payload) = self.replace_stage(Some(error)).and(self.destroy_locals()) {
            match is_panic {
                true => discard(payload),
                false => discard(self.replace_stage(Some(self.error_for(payload)))),
            }
            discard(self.destroy_locals());
        }
    }

    fn replace_stage(&self, error: Option<JoinError>) -> thread::Result<()> {
        // SAFETY: by rules 2 and 5 of `job`, what it holds is the runner's whenever this is called.
        unsafe { (self.job().vtable.replace)(self.job().as_raw(), error) }
    }

    /// Publishes the output. The job may be freed from then on, as the result says.
    #[inline(always)]
    fn finish(&self) -> Ended {
        // SAFETY: rule 2 of `job`.
        let has_inherited = unsafe { (*self.job().inherited.get()).is_some() };
        if has_inherited || self.interrupts.was_interrupted.get() || self.has_permit.get() {
            self.settle_accounts();
        }
        // SAFETY: this is the runner.
        if unsafe { self.job().home() }.is_none() && self.job().state.finish_and_let_go() {
            return Ended::Released;
        }
        match self.job().state.finish() {
            Finish::Unwatched => {}
            Finish::Watched => self.wake_joiner(),
            Finish::Detached => self.drop_output(),
        }
        Ended::Held
    }

    /// What only some jobs have to do before they finish.
    #[cold]
    #[inline(never)]
    fn settle_accounts(&self) {
        let job = self.job();
        // SAFETY: rule 2 of `job`, and nothing borrows it any more.
        if let Some(inherited) = unsafe { (*job.inherited.get()).take() } {
            discard(inherited);
            discard(self.destroy_locals());
        }
        if self.interrupts.was_interrupted.get()
            && job.started.get()
            && !job.state.was_cancel_asked()
            && !job.is_daemon()
        {
            self.limits().cut_short.fetch_add(1, Relaxed);
        }
        // Given back first, so that whoever joins this fiber can start another in its place.
        self.release_permit();
    }

    #[inline(never)]
    fn wake_joiner(&self) {
        // SAFETY: rule 6 of `job`.
        discard(catch(|| unsafe { (*self.job().join_waker.get()).take() }.map(Waker::wake)));
        discard(self.destroy_locals());
    }

    #[inline(never)]
    fn drop_output(&self) {
        discard(self.replace_stage(None));
        discard(self.destroy_locals());
    }
}

#[inline(always)]
pub(super) fn catch<T>(body: impl FnOnce() -> T) -> thread::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body))
}

/// Drops a value whose panic would have nobody to go to. The panic hook has reported it.
#[inline]
pub(super) fn discard<T>(value: T) {
    if let Err(payload) = catch(|| drop(value)) {
        // Dropping it might panic again.
        mem::forget(payload);
    }
}
