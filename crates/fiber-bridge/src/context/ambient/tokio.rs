//! Gives a job its tokio runtime for each turn, and keeps a parked thread from hanging in tokio.
//!
//! What reaches tokio's thread-locals is never inlined, since that happens on both sides of a switch.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem;
use std::panic::{self, AssertUnwindSafe, Location};
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use futures::future::lazy;
use parking_lot::Mutex;
use tokio::runtime::{EnterGuard, Handle, RuntimeFlavor};
use tokio::task::coop;

use crate::context::Job;
use crate::warn::warn;

/// A tokio runtime, or none.
#[derive(Clone, Default)]
pub(crate) struct Tokio(Option<Handle>);

impl From<Handle> for Tokio {
    fn from(handle: Handle) -> Tokio {
        Tokio(Some(handle))
    }
}

impl Tokio {
    pub(crate) const NONE: Tokio = Tokio(None);

    #[inline(never)]
    pub(crate) fn current() -> Tokio {
        Tokio(Handle::try_current().ok())
    }

    /// Calls `body` in this runtime if `condition` holds and the thread is in no other.
    pub(crate) fn enter_if<R>(&self, condition: bool, body: impl FnOnce() -> R) -> R {
        let wanted = self.0.as_ref().filter(|_| condition && Tokio::current().0.is_none());
        let _guard = wanted.map(Handle::enter);
        body()
    }
}

/// Held for one turn of a job. tokio's guards must be dropped in order, so none outlasts a turn.
#[derive(Default)]
pub(crate) struct TokioGuard(Cell<Option<EnterGuard<'static>>>);

impl TokioGuard {
    #[inline(never)]
    pub(crate) fn enter(&self, own: &Cell<Tokio>, otherwise: &Tokio) {
        let runtime = own.take();
        let guard = runtime.0.as_ref().or(otherwise.0.as_ref()).map(|handle| {
            // SAFETY: only the lifetime changes, and it is that of a marker. The guard puts a
            // counted reference in the thread-local, and keeps another to what was there.
            unsafe { mem::transmute::<EnterGuard<'_>, EnterGuard<'static>>(handle.enter()) }
        });
        self.0.set(guard);
        own.set(runtime);
    }

    #[inline(never)]
    pub(crate) fn exit(&self, job: &Job) {
        let Some(guard) = self.0.take() else { return };
        if panic::catch_unwind(AssertUnwindSafe(|| drop(guard))).is_err() {
            warn(format_args!(
                "{} holds a tokio EnterGuard across a wait, which is unsupported. Spawn it while \
                 the guard is held instead, and it keeps that runtime",
                **job
            ));
        }
    }
}

/// Calls `body` free of tokio's cooperative budget if it `holds_thread` until it is done. tokio
/// refills a budget only when its task yields, which that task then cannot do.
#[inline]
pub(crate) fn unconstrained_if<R>(holds_thread: bool, body: impl FnOnce() -> R) -> R {
    let mut body = Some(body);
    let mut call = || body.take().expect("it is called once")();
    if !holds_thread {
        return call();
    }
    let mut output = None;
    unconstrained(&mut || output = Some(call()));
    output.expect("it has been called")
}

#[inline(never)]
fn unconstrained(body: &mut dyn FnMut()) {
    coop::unconstrained(lazy(|_| body())).now_or_never();
}

/// Where a blocking call was made.
#[derive(Clone, Copy)]
pub(crate) struct CallSite(&'static Location<'static>);

impl CallSite {
    #[inline]
    #[track_caller]
    pub(crate) fn here() -> CallSite {
        CallSite(Location::caller())
    }

    /// Called before a wait, which parks the thread if it `holds_thread`.
    #[inline]
    pub(crate) fn warn_if_tokio_is_held(self, holds_thread: bool) {
        static WARNED: Mutex<BTreeSet<&Location<'_>>> = Mutex::new(BTreeSet::new());

        if holds_thread && tokio_needs_this_thread() && WARNED.lock().insert(self.0) {
            warn(format_args!(
                "the blocking call at {} is in a tokio task and outside any fiber, so it parks \
                 one of tokio's threads, and may hang if it waits for tokio. Put the synchronous \
                 code in a fiber and await that: fiber::spawn(|| ..).await, or \
                 fiber::run(|| ..).await where Send is not needed",
                self.0
            ));
        }
    }
}

#[inline(never)]
fn tokio_needs_this_thread() -> bool {
    let is_only_thread = |handle: Handle| handle.runtime_flavor() == RuntimeFlavor::CurrentThread;
    let runs_tasks =
        tokio::task::try_id().is_some() || Handle::try_current().is_ok_and(is_only_thread);
    runs_tasks && has_budget_limit()
}

/// tokio sets no limit where blocking is allowed: in `spawn_blocking`, in `block_in_place` and on
/// threads of the user's. The only way to ask is to spend, and to give it back.
fn has_budget_limit() -> bool {
    let mut cx = Context::from_waker(Waker::noop());
    let mut spend = || coop::has_budget_remaining().then(|| coop::poll_proceed(&mut cx));
    let _gives_back_when_dropped = spend();
    // A budget is a byte.
    for _ in 0..=u8::MAX {
        let Some(Poll::Ready(spent)) = spend() else { return true };
        spent.made_progress();
    }
    false
}
