//! The one way to wait.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::{io, mem, process};

use super::ambient::{self, CallSite};
use super::cancel::Interruption;
use super::frame::{self, Frame, OnDrop, with_value};
use super::state::Signals;
use super::{Cancelled, Job, WaitReason, budget, shield};
use crate::warn::warn;

/// Waits for a future from synchronous code, wherever that code runs.
///
/// | Called | While the future is pending |
/// |---|---|
/// | in a fiber, or in a task of this library | the job is suspended, and its worker goes on |
/// | under [`run`](crate::fiber::run) or [`host`](crate::fiber::host) | `Pending` goes up to the executor |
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
/// In an async task that would have to be suspended, if the runtime is at `max_fibers` or out of
/// stacks. The message names the limit. Waits under `shield` or `no_unwind`, and those of a task
/// that is panicking or ending, are spared: they pass `max_fibers`, and with no stack to be had
/// they hold up their worker.
#[inline]
#[cfg_attr(feature = "tokio", track_caller)]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let site = CallSite::here();
    let future = pin!(future.into_future());
    frame::with(|frame| match wait(frame, future, OnInterrupt::Unwind, site) {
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
#[cfg_attr(feature = "tokio", track_caller)]
pub fn try_block_on<F: IntoFuture>(future: F) -> Result<F::Output, Cancelled> {
    let site = CallSite::here();
    let future = pin!(future.into_future());
    frame::with(|frame| wait(frame, future, OnInterrupt::Return, site)).map_err(|_| Cancelled)
}

/// [`try_block_on`] for I/O, where cancellation is `ECANCELED`.
#[inline]
#[cfg_attr(feature = "tokio", track_caller)]
pub(crate) fn block_on_io<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    try_block_on(future)?
}

/// Waits for jobs that borrow from the caller, and so never unwinds. Nothing interrupts it, and a
/// panic aborts. After [`claim_stack`](super::claim_stack), only a tracing subscriber can raise one.
#[cfg_attr(feature = "tokio", track_caller)]
pub(crate) fn outwait<F: Future>(borrowers: F) -> F::Output {
    let site = CallSite::here();
    let borrowers = pin!(borrowers);
    let abort = OnDrop(|| {
        warn("a wait has panicked while other jobs still borrow from its caller. Aborting");
        process::abort();
    });
    let output = shield(|| frame::with(|frame| wait(frame, borrowers, OnInterrupt::Return, site)));
    let Ok(output) = output else { unreachable!("nothing interrupts a shielded wait") };
    mem::forget(abort);
    output
}

/// Lets other jobs run. A cancelled job unwinds here as in [`block_on`].
#[inline(always)]
pub(crate) fn yield_now() {
    frame::with(
        #[inline(always)]
        |frame| {
            frame.job().set_reason(WaitReason::Yield);
            frame.suspend(Signals::NONE);
            unwind_if_interrupted(frame);
        },
    );
}

/// Goes back to whoever polls the running job, for a moment that is no wait: nothing interrupts it,
/// and it earns no budget.
pub(crate) fn pause() {
    frame::with(|frame| {
        frame.job().set_reason(WaitReason::Resume);
        with_value(&frame.budget, frame.budget.get(), || frame.suspend(Signals::NONE));
    });
}

/// Waits for the job's unpark token, or for `limit` to end. A cancelled job unwinds here as in
/// [`block_on`].
pub(crate) fn park(limit: impl Future<Output = ()>) {
    let mut limit = pin!(limit);
    frame::with(|frame| {
        let waker = frame.job().waker(Signals::NUDGE);
        if !frame.try_spend() {
            yield_for_budget(frame);
            unwind_if_interrupted(frame);
        }
        while !frame.job().state.take_unpark_token()
            && limit.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
        {
            unwind_if_interrupted(frame);
            frame.job().set_reason(WaitReason::Park);
            frame.suspend(Signals::NUDGE);
            frame.job().state.take(Signals::NUDGE);
        }
    });
}

/// Records what the running job is about to wait for.
#[inline]
pub(crate) fn note(reason: WaitReason) {
    frame::try_with(|frame| frame.map(|frame| frame.job().set_reason(reason)));
}

/// Whether a wait here would suspend a stack, and not put the thread to sleep.
#[inline]
pub(crate) fn on_fiber_stack() -> bool {
    frame::try_with(|frame| frame.is_some_and(Frame::can_suspend))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnInterrupt {
    Unwind,
    Return,
}

#[inline]
fn interruption(frame: &Frame, mode: OnInterrupt) -> Option<Interruption> {
    let possible = frame.is_cancelled() || !frame.trigger.get().is_null();
    if possible && (mode == OnInterrupt::Return || frame.may_unwind()) {
        return frame.interruption();
    }
    None
}

#[inline]
fn unwind_if_interrupted(frame: &Frame) {
    if let Some(interruption) = interruption(frame, OnInterrupt::Unwind) {
        interruption.unwind();
    }
}

#[inline(always)]
fn wait<F: Future>(
    frame: &Frame,
    mut future: Pin<&mut F>,
    mode: OnInterrupt,
    site: CallSite,
) -> Result<F::Output, Interruption> {
    let yielded = !frame.try_spend();
    if yielded {
        yield_for_budget(frame);
    }
    // A call that can fail does so at once. One that can only unwind is first given its chance.
    if (yielded || mode == OnInterrupt::Return)
        && let Some(interruption) = interruption(frame, mode)
    {
        return Err(interruption);
    }

    let nested = frame.waiting.get().then(|| Nested::new(frame.job()));
    let outermost = frame.job().waker(Signals::WAIT);
    let mut cx = Context::from_waker(nested.as_ref().map_or(&outermost, |nested| &nested.waker));
    with_value(
        &frame.waiting,
        true,
        #[inline(always)]
        || {
            loop {
                frame.job().set_reason(WaitReason::Future);
                let poll = || future.as_mut().poll(&mut cx);
                if let Poll::Ready(output) = ambient::unconstrained_if(!frame.can_suspend(), poll) {
                    return Ok(output);
                }
                site.warn_if_tokio_is_held(!frame.can_suspend());
                until_woken(frame, nested.as_ref(), mode)?;
            }
        },
    )
}

#[cold]
fn yield_for_budget(frame: &Frame) {
    // A task that can have no stack runs on. That is unfair, but it has not asked to wait.
    if frame.claim_stack().is_ok() {
        frame.note_exhausted();
        frame.suspend(Signals::NONE);
    }
    frame.budget.set(budget::FULL);
}

/// Suspends at least once, even if the waker has been woken already: the future may be asking a
/// foreign executor for a fresh budget.
#[inline(always)]
fn until_woken(
    frame: &Frame,
    nested: Option<&Nested>,
    mode: OnInterrupt,
) -> Result<(), Interruption> {
    let listen = nested.map_or(Signals::WAIT.or(Signals::NUDGE), |_| Signals::NUDGE);
    loop {
        if let Some(interruption) = interruption(frame, mode) {
            return Err(interruption);
        }
        // A wait nested in this one may have taken the nudge that went with the flag.
        let flagged = nested.is_some_and(|nested| nested.flag.woken.load(Acquire));
        frame.suspend(if flagged { Signals::NONE } else { listen });
        let signals = frame.job().state.take(listen);
        if nested.map_or(signals.has(Signals::WAIT), |nested| nested.flag.woken.swap(false, AcqRel))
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
        self.job.wake(Signals::NUDGE);
    }
}
