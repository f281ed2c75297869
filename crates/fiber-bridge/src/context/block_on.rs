//! The one way to wait.

use std::hint::cold_path;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::{io, process};

use super::cancel::Deadline;
use super::current;
use super::interrupts::Interruption;
use super::poll_context::{FULL_BUDGET, PollContext, with_value};
use super::{Cancelled, Job, WaitReason, WriteTarget, shield};
use crate::integrations::tokio;
use crate::job::WakeBits;
use crate::sys::thread::KeepErrno;
use crate::warn::warn;

/// Waits for a future from synchronous code, wherever that code runs.
///
/// | Called | While the future is pending |
/// |---|---|
/// | in a fiber, or in a task of this library | the job is suspended, and its worker goes on |
/// | in a task of multi-thread tokio | the thread sleeps inside `block_in_place`, and tokio goes on with another |
/// | anywhere else | the thread sleeps |
///
/// Calls may nest to any depth.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{fiber, task, time};
///
/// fn synchronous() -> u32 {
///     fiber::block_on(async {
///         time::sleep(Duration::from_millis(1)).await;
///         7
///     })
/// }
///
/// let task = task::spawn(async { synchronous() });
/// assert_eq!(task.join().unwrap(), 7);
/// ```
///
/// # Cancellation
///
/// If the job is cancelled and the future is not ready, this unwinds as a silent panic would. It
/// goes on waiting instead under [`shield`](crate::fiber::shield) or
/// [`no_unwind`](crate::fiber::no_unwind), while the stack is already unwinding, and with
/// `panic = "abort"`. [`try_block_on`] returns an error in place of unwinding.
///
/// # Panics
///
/// If the wait needs what cannot be had. The message names the limit:
///
/// - in a task of this library, a carrier, at `max_fibers` or a limit of the system;
/// - in a task of tokio, a thread of its pool, at its `max_blocking_threads`.
///
/// Waits under `shield` or `no_unwind`, and those of a task that is panicking or ending, are spared.
/// They hold their thread instead.
#[inline]
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let site = Location::caller();
    let future = pin!(future.into_future());
    current::with(|running| match wait(running, future, OnInterrupt::Unwind, site) {
        Ok(output) => output,
        Err(interruption) => interruption.unwind(),
    })
}

/// Like [`block_on`], but cancellation is an error and never unwinds.
///
/// ```
/// use fiber_bridge::{BlockingGet, Promise, fiber};
///
/// let (started, has_started) = Promise::pair();
/// let waiter = fiber::spawn(move || {
///     started.set_value(());
///     fiber::try_block_on(std::future::pending::<()>())
/// });
/// has_started.blocking_get().unwrap();
/// waiter.cancel();
/// assert_eq!(waiter.join().unwrap(), Err(fiber::Cancelled));
/// ```
///
/// # Errors
///
/// If the job is cancelled, or an enclosing [`timeout`](crate::fiber::timeout) has passed. If that
/// is so at the call, the future is dropped without being polled.
#[inline]
#[track_caller]
pub fn try_block_on<F: IntoFuture>(future: F) -> Result<F::Output, Cancelled> {
    try_block_on_at(Location::caller(), future)
}

/// [`try_block_on`] on behalf of the call at `site`.
#[inline]
pub(crate) fn try_block_on_at<F: IntoFuture>(
    site: &'static Location<'static>,
    future: F,
) -> Result<F::Output, Cancelled> {
    let future = pin!(future.into_future());
    current::with(|running| wait(running, future, OnInterrupt::Return, site)).map_err(|_| Cancelled)
}

/// [`try_block_on`] for I/O, where cancellation is `ECANCELED`.
#[inline]
#[track_caller]
pub(crate) fn block_on_io<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    try_block_on(future)?
}

/// Waits for a write. One that is waiting when an interruption comes ends at once, with `None`.
/// One that begins afterwards runs in the [grace](super::grace).
///
/// If it `has_progressed` when it is interrupted, the caller has a count to report, and the wait
/// does not count as failed.
#[inline]
#[track_caller]
pub(crate) fn wait_to_write<D: Deadline, F: Future>(
    target: Option<&WriteTarget>,
    future: F,
    has_progressed: &dyn Fn() -> bool,
) -> Option<F::Output> {
    let (mut future, site) = (pin!(future), Location::caller());
    current::with(|running| {
        let _errno = KeepErrno::new();
        if !running.try_spend() {
            yield_for_budget(running);
        }
        let give_up = || running.interrupt_write(target, has_progressed());
        let mut wait = || {
            let waited = poll_until_ready(running, future.as_mut(), OnInterrupt::Defer, site);
            waited.map_err(|_| give_up()).ok()
        };
        let Some((_, grace)) = may_be_interrupted(running).then(|| running.cause()).flatten()
        else {
            return wait();
        };
        let mut output = None;
        if !running.in_grace::<D>(grace, target, &mut || output = wait()) {
            give_up();
        }
        output
    })
}

/// Waits for jobs that borrow from the caller, and so never unwinds. Nothing interrupts it, and a
/// panic aborts. After [`claim_carrier`](super::claim_carrier), nothing should raise one.
#[track_caller]
pub(crate) fn block_on_uninterrupted<F: Future>(borrowers: F) -> F::Output {
    let site = Location::caller();
    let borrowers = pin!(borrowers);
    let abort = scopeguard::guard((), |()| {
        warn("a wait has panicked while other jobs still borrow from its caller. Aborting");
        process::abort();
    });
    let output =
        shield(|| current::with(|running| wait(running, borrowers, OnInterrupt::Return, site)));
    let Ok(output) = output else { unreachable!("nothing interrupts a shielded wait") };
    scopeguard::ScopeGuard::into_inner(abort);
    output
}

/// Lets other jobs run. A cancelled job unwinds here as in [`block_on`].
#[inline(always)]
pub(crate) fn yield_now() {
    current::with(
        #[inline(always)]
        |running| {
            running.job().set_reason(WaitReason::Yield);
            running.suspend(WakeBits::NONE);
            unwind_if_interrupted(running);
        },
    );
}

/// Goes back to whoever polls the running job, for a moment that is no wait: nothing interrupts it,
/// and it earns no budget.
pub(crate) fn pause() {
    current::with(|running| {
        running.job().set_reason(WaitReason::Resume);
        with_value(&running.budget, running.budget.get(), || running.suspend(WakeBits::NONE));
    });
}

/// Waits for the job's unpark token, or for `limit` to end. A cancelled job unwinds here as in
/// [`block_on`].
#[track_caller]
pub(crate) fn park(limit: impl Future<Output = ()>) {
    let (mut limit, site) = (pin!(limit), Location::caller());
    current::with(|running| {
        running.site.set(site);
        let waker = running.job().waker(WakeBits::NUDGE);
        if !running.try_spend() {
            yield_for_budget(running);
            unwind_if_interrupted(running);
        }
        while !running.job().state.take_unpark_token()
            && limit.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
        {
            unwind_if_interrupted(running);
            running.job().set_reason(WaitReason::Park);
            running.suspend(WakeBits::NUDGE);
            running.job().state.take(WakeBits::NUDGE);
        }
    });
}

/// Records what the running job is about to wait for.
#[inline]
pub(crate) fn note(reason: WaitReason) {
    current::try_with(|running| running.map(|running| running.job().set_reason(reason)));
}

/// Whether a wait here would suspend a job, and not put the thread to sleep.
#[inline]
pub(crate) fn on_fiber_stack() -> bool {
    current::try_with(|running| running.is_some_and(PollContext::can_suspend))
}

/// Whether a future that is polled here is the running job's own. On a thread, be it real or virtual,
/// it may be a task of another executor's.
#[cfg(feature = "tokio")]
#[inline]
pub(crate) fn in_own_job() -> bool {
    current::try_with(|running| {
        running.is_some_and(|it| it.can_suspend() && !it.is_virtual_thread())
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnInterrupt {
    Unwind,
    Return,
    /// Returns, and leaves it to the caller whether the wait counts as failed.
    Defer,
}

#[inline]
fn may_be_interrupted(running: &PollContext) -> bool {
    running.is_cancelled() || !running.interrupts.trigger.get().is_null()
}

#[inline]
fn interruption(running: &PollContext, mode: OnInterrupt) -> Option<Interruption> {
    if !may_be_interrupted(running) {
        return None;
    }
    cold_path();
    match mode {
        OnInterrupt::Unwind if !running.may_unwind() => None,
        OnInterrupt::Unwind | OnInterrupt::Return => running.interruption(),
        OnInterrupt::Defer => running.cause().map(|(cause, _)| cause),
    }
}

#[inline]
fn unwind_if_interrupted(running: &PollContext) {
    if let Some(interruption) = interruption(running, OnInterrupt::Unwind) {
        interruption.unwind();
    }
}

#[inline(always)]
fn wait<F: Future>(
    running: &PollContext,
    future: Pin<&mut F>,
    mode: OnInterrupt,
    site: &'static Location<'static>,
) -> Result<F::Output, Interruption> {
    let _errno = KeepErrno::new();
    let yielded = !running.try_spend();
    if yielded {
        yield_for_budget(running);
    }
    // A call that can fail does so at once. One that can only unwind is first given its chance.
    if (yielded || mode == OnInterrupt::Return)
        && let Some(interruption) = interruption(running, mode)
    {
        return Err(interruption);
    }
    poll_until_ready(running, future, mode, site)
}

#[inline(always)]
fn poll_until_ready<F: Future>(
    running: &PollContext,
    mut future: Pin<&mut F>,
    mode: OnInterrupt,
    site: &'static Location<'static>,
) -> Result<F::Output, Interruption> {
    let nested = running.waiting.get().then(|| Nested::new(running.job()));
    let outermost = running.job().waker(WakeBits::WAIT);
    let mut cx = Context::from_waker(nested.as_ref().map_or(&outermost, |nested| &nested.waker));
    with_value(
        &running.waiting,
        true,
        #[inline(always)]
        || {
            let mut polls = 0_u32;
            loop {
                running.job().set_reason(WaitReason::Future);
                // On a carrier, tokio's budget is spent only if the job runs tokio itself. That
                // shows in polls which follow each other.
                let may_be_constrained =
                    !running.is_on_carrier() || polls >= 2 || running.may_be_tokios();
                polls = polls.saturating_add(1);
                let poll = || future.as_mut().poll(&mut cx);
                if let Poll::Ready(output) = tokio::unconstrained_if(may_be_constrained, poll) {
                    return Ok(output);
                }
                running.site.set(site);
                until_woken(running, nested.as_ref(), mode)?;
            }
        },
    )
}

#[cold]
fn yield_for_budget(running: &PollContext) {
    // A task that can have no carrier runs on. That is unfair, but it has not asked to wait.
    if running.claim_carrier().is_ok() {
        running.note_exhausted();
        running.suspend(WakeBits::NONE);
    }
    running.budget.set(FULL_BUDGET);
}

/// Suspends at least once, even if the waker has been woken already: the future may be yielding.
#[inline(always)]
fn until_woken(
    running: &PollContext,
    nested: Option<&Nested>,
    mode: OnInterrupt,
) -> Result<(), Interruption> {
    let listen = nested.map_or(WakeBits::WAIT.or(WakeBits::NUDGE), |_| WakeBits::NUDGE);
    loop {
        if let Some(interruption) = interruption(running, mode) {
            return Err(interruption);
        }
        // A wait nested in this one may have taken the nudge that went with the flag.
        let flagged = nested.is_some_and(|nested| nested.flag.woken.load(Acquire));
        running.suspend(if flagged { WakeBits::NONE } else { listen });
        let wakes = running.job().state.take(listen);
        if nested.map_or(wakes.has(WakeBits::WAIT), |nested| nested.flag.woken.swap(false, AcqRel))
        {
            return Ok(());
        }
    }
}

/// The waker of a `block_on` inside another, which must not take that one's wake-ups.
struct Nested {
    flag: Arc<Flag>,
    waker: Waker,
}

struct Flag {
    woken: AtomicBool,
    job: Job,
}

impl Nested {
    #[cold]
    fn new(job: &Job) -> Nested {
        let flag = Arc::new(Flag { woken: AtomicBool::new(false), job: job.clone() });
        Nested { waker: flag.clone().into(), flag }
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.swap(true, Release);
        self.job.wake(WakeBits::NUDGE);
    }
}
