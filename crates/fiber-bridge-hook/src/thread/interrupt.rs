//! How a signal or a `pthread_cancel` reaches a virtual thread that is inside a hook.
//!
//! A cancellation unwinds, and a handler may jump or exit. Neither may happen across a hook's body,
//! which owns things. So cancellation is disabled between [`begin_hook`] and [`end_hook`], and a wait
//! that is [`interruptible`] only gives up. The handler runs, or the thread is unwound, in
//! `end_hook`, where nothing is owned any more. The kernel treats its own calls in the same way.
//!
//! A signal may also be delivered in the middle of a body. In the calls that a handler may jump out
//! of, the handler is then *deferred* to `end_hook`. In a wait for a lock it runs at once.

use std::ffi::c_int;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;
use std::task::Poll;
use std::{mem, ptr};

use super::raw::{self, bit};
use super::record::{Interruption, Thread, allow_cancellation, current};

unsafe extern "C-unwind" {
    pub(crate) fn pthread_testcancel();
}

/// What ends a wait early. A cancellation always does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Heed {
    NoSignal,
    /// Any signal that is handled. The call fails with `EINTR`.
    Signals,
    /// The same, but the call is made again if the handler has `SA_RESTART`.
    SignalsOrRestart,
}

/// What [`begin_hook`] has changed. It has no destructor, since [`end_hook`] may unwind.
#[derive(Clone, Copy)]
#[must_use]
pub(crate) struct InHook {
    thread: Option<&'static Thread>,
    was_cancellable: bool,
}

/// Begins a hook's body. In a thread that is not virtual it has nothing to do, unless `always`.
#[inline]
pub(crate) fn begin_hook(always: bool) -> InHook {
    let thread = current();
    let was_cancellable = (always || thread.is_some()) && allow_cancellation(false);
    let outermost = thread.filter(|thread| !thread.own.is_in_hook.replace(true));
    if let Some(thread) = outermost {
        thread.own.is_cancellable.set(was_cancellable);
        thread.handled.store(0, Relaxed);
    }
    InHook { thread: outermost, was_cancellable }
}

/// Ends a hook's body, and says whether a call that has failed with `EINTR` is to be made again.
#[inline]
pub(crate) fn end_hook(InHook { thread, was_cancellable }: InHook) -> bool {
    let interruption = thread.and_then(|thread| {
        thread.own.defers_handlers.store(false, Relaxed);
        compiler_fence(SeqCst);
        thread.own.is_in_hook.set(false);
        thread.own.interruption.take()
    });
    if was_cancellable {
        allow_cancellation(true);
    }
    if let Some(thread) = thread.filter(|thread| thread.is_deferring()) {
        thread.run_deferred();
    }
    if let Some(thread) = thread.filter(|thread| thread.is_pinned()) {
        thread.take_queued(0);
    }
    if interruption == Some(Interruption::Cancellation) {
        // SAFETY: the program has asked for this unwinding, and the hooks' frames own nothing.
        unsafe { pthread_testcancel() };
    }
    interruption == Some(Interruption::Restart)
}

/// Defers signal handlers to the end of this hook. Each later wait in it must be brief, or heed signals.
#[inline]
pub(crate) fn defer_handlers() {
    if let Some(thread) = current().filter(|thread| thread.own.is_in_hook.get()) {
        thread.own.defers_handlers.store(true, Relaxed);
        compiler_fence(SeqCst);
    }
}

/// Makes a call in a hook's body that may block in the kernel, so that handlers run at once meanwhile.
/// `None` means that one has been deferred already, and the call has not been made.
pub(crate) fn admitting_handlers<T>(call: impl FnOnce() -> T) -> Option<T> {
    let Some(thread) = current() else { return Some(call()) };
    let before = thread.own.defers_handlers.swap(false, SeqCst);
    let value = (!thread.is_deferring()).then(call);
    thread.own.defers_handlers.store(before, Relaxed);
    value
}

/// Waits for `future` in a hook's body. `None` means that the call has to end now, with `EINTR` if
/// it has done nothing yet.
pub(crate) async fn interruptible<F: Future>(heed: Heed, future: F) -> Option<F::Output> {
    let Some(thread) = current() else { return Some(future.await) };
    let mut future = pin!(future);
    thread.own.heeds_signals.set(heed != Heed::NoSignal);
    let output = poll_fn(|cx| {
        if let Poll::Ready(output) = future.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        thread.waker.register(cx.waker());
        thread.own.interruption.set(thread.interruption(heed));
        thread.own.interruption.get().map_or(Poll::Pending, |_| Poll::Ready(None))
    });
    let output = output.await;
    thread.own.heeds_signals.set(false);
    thread.waker.take();
    output
}

/// Notes that the caller has just handled a signal.
pub(crate) fn note_handled(signal: c_int) {
    if let Some(thread) = current().filter(|it| it.own.is_in_hook.get() && it.is_in_place()) {
        thread.handled.fetch_or(bit(signal), SeqCst);
        // A job that is on a kernel thread is woken with no lock.
        thread.waker.wake();
    }
}

impl Thread {
    /// Ends the hook's wait that it may be in, once glibc knows of the cancellation.
    pub(crate) fn note_cancelled(&self) {
        self.is_cancelled.store(true, SeqCst);
        super::record::without_cancellation(|| self.waker.wake());
    }

    /// The thread calls this when it has been resumed, or cannot leave.
    pub(super) fn attend_to_queued(&self) {
        if self.queued.load(SeqCst) != 0 {
            if self.own.heeds_signals.get() { self.waker.wake() } else { self.take_queued(0) }
        }
    }

    fn interruption(&self, heed: Heed) -> Option<Interruption> {
        if self.is_cancelled.load(SeqCst) && self.own.is_cancellable.get() {
            return Some(Interruption::Cancellation);
        }
        let (queued, handled) = (self.queued.load(SeqCst), self.handled.load(SeqCst));
        if heed == Heed::NoSignal || queued | handled == 0 && !self.is_pinned() {
            return None;
        }
        let caught = raw::members(queued & !raw::swap_mask(None)).filter(|&it| action(it).0);
        let caught = caught.map(bit).sum::<u64>();
        self.take_queued(caught);
        let restarts = raw::members(caught | handled).all(|signal| action(signal).1);
        match heed {
            // That holds of no signals too: a thread that is pinned had better wait in the kernel.
            Heed::SignalsOrRestart if restarts => Some(Interruption::Restart),
            _ => (caught | handled != 0).then_some(Interruption::Signal),
        }
    }
}

/// Whether a signal has a handler, and whether that has `SA_RESTART`.
fn action(signal: c_int) -> (bool, bool) {
    // SAFETY: zeroes are a valid action, and the call only reads.
    let action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    };
    let has_handler = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
    (has_handler, action.sa_flags & libc::SA_RESTART != 0)
}
