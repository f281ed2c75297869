//! A job's tokio runtime, and blocking calls in tokio's own tasks.
//!
//! Such a call has no carrier, so it parks its thread. On a worker of a multi-thread runtime it
//! does so inside `block_in_place`, which `lending` watches over. Any other thread that runs tasks
//! cannot be replaced, so a long wait there is reported.

#![forbid(unsafe_code)]

mod lending;
pub(crate) mod paused;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::lazy;
use tokio::runtime::{Handle, RuntimeFlavor};
pub(crate) use tokio::task::Id as TaskId;
use tokio::task::coop;

use self::lending::Exhausted;
use crate::sys::lock::Mutex;
use crate::warn::warn;

/// How long a wait may hold a thread that tokio cannot replace before that is reported.
const STALL: Duration = Duration::from_secs(1);

/// A tokio runtime.
#[derive(Clone)]
pub(crate) struct Tokio(pub(crate) Handle);

impl Tokio {
    #[inline(never)]
    pub(crate) fn current() -> Option<Tokio> {
        Tokio::current_inlined()
    }

    /// It reads a thread-local that may be shared, so the calling function must never be inlined.
    #[inline(always)]
    pub(crate) fn current_inlined() -> Option<Tokio> {
        // Moving the result before looking at it stalls on the error's single byte, in each spawn.
        Handle::try_current().as_ref().ok().cloned().map(Tokio)
    }

    pub(crate) fn enter(&self) -> impl Sized {
        self.0.enter()
    }
}

/// The tokio task that is running here, be it async or blocking.
#[inline(never)]
pub(crate) fn task_id() -> Option<TaskId> {
    tokio::task::try_id()
}

/// Whether an async task of tokio's is running here, and has not been allowed to block.
pub(crate) fn is_in_async_task() -> bool {
    task_id().is_some() && has_budget_limit()
}

/// Calls `body` free of tokio's cooperative budget if `condition` holds. tokio refills a budget
/// only when its task yields, which a task that is inside a blocking call cannot do.
#[inline(always)]
pub(crate) fn unconstrained_if<R>(condition: bool, body: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn unconstrained(body: &mut dyn FnMut()) {
        coop::unconstrained(lazy(|_| body())).now_or_never();
    }

    if !condition {
        return body();
    }
    let (mut body, mut output) = (Some(body), None);
    unconstrained(&mut || output = body.take().map(|body| body()));
    output.expect("it has been called")
}

/// Has the tokio task that is running yield if its budget is spent.
///
/// tokio's own refusal would hang another executor's `block_on` inside that task, which never
/// earns a new budget. So this wakes at once, and lets one operation in many through.
#[inline(never)]
pub(crate) fn poll_budget(cx: &mut Context<'_>) -> Poll<()> {
    const ONE_IN: u8 = 64;
    thread_local! {
        static REFUSALS: Cell<u8> = const { Cell::new(1) };
    }
    if coop::has_budget_remaining() || REFUSALS.replace((REFUSALS.get() + 1) % ONE_IN) == 0 {
        return Poll::Ready(());
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Charges that task for one operation.
#[inline(never)]
pub(crate) fn spend_budget() {
    if coop::has_budget_remaining()
        && let Poll::Ready(spent) = coop::poll_proceed(&mut Context::from_waker(Waker::noop()))
    {
        spent.made_progress();
    }
}

/// Holds this thread until `park` returns `true`, which it does unless its limit has passed.
///
/// # Errors
///
/// If it `may_refuse`, and tokio has no thread to go on with meanwhile.
pub(crate) fn hold_thread(
    site: &'static Location<'static>,
    may_refuse: bool,
    park: &dyn Fn(Option<Duration>) -> bool,
) -> Result<(), Exhausted> {
    static REPORTED: Mutex<BTreeSet<&Location<'_>>> = Mutex::new(BTreeSet::new());

    if let Ok(runtime) = Handle::try_current() {
        let is_multi_thread = runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        if is_multi_thread && is_worker() {
            return lending::borrow_thread(&runtime, may_refuse, park);
        }
        if park(Some(STALL)) {
            return Ok(());
        }
        if (is_worker() || is_in_async_task()) && REPORTED.lock().insert(site) {
            warn(format_args!(
                "the blocking call at {site} has held a thread of tokio's for {STALL:?}. It is in \
                 a current-thread runtime or a LocalSet, whose other tasks cannot run meanwhile, \
                 so it hangs if it waits for one of them. Put the synchronous code in a fiber and \
                 await that: fiber::run(|| ..).await"
            ));
        }
    }
    park(None);
    Ok(())
}

/// Whether this thread is running a tokio scheduler. Only that puts a yielding task's wake-up off.
fn is_worker() -> bool {
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let woken = Arc::new(Flag(AtomicBool::new(false)));
    let waker = Waker::from(woken.clone());
    let _pending = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
    !woken.0.load(Relaxed)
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
