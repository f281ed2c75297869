//! Fibers: synchronous code whose waits suspend it, and not its thread.
//!
//! A fiber stays on one worker from its first wait on, so it may hold values that are not `Send`.
//! It shares that thread with other fibers: see `docs/safety.md` for what that means for
//! thread-locals and OS locks.

mod builder;
mod coroutine;
mod current;
mod local_cell;
mod run;
mod scope;
mod unblock;

use std::pin::pin;
use std::time::{Duration, Instant};

pub use builder::Builder;
pub use coroutine::{Coroutine, Resumed, Yielder};
pub use current::{
    Fiber, current, current_worker, is_fiber, park, park_timeout, reset_stack_peak, stack_use,
};
pub use run::{Run, host, run};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use unblock::unblock;

#[doc(hidden)]
pub use crate::context::local::__private;
pub use crate::context::local::LocalKey;
pub use crate::context::{Cancelled, block_on, is_cancelled, no_unwind, shield, try_block_on};
pub use crate::stack::StackUse;
pub use crate::time::Elapsed;

use crate::context::{self, Call, JobKind, JoinHandle, Plan};
use crate::time::{self, Sleep};

/// Starts a fiber on the current runtime.
///
/// If it can have no stack, it ends unstarted with
/// [`JoinError::is_refused`](crate::JoinError::is_refused).
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber;
///
/// let fiber = fiber::spawn(|| {
///     fiber::sleep(Duration::from_millis(1));
///     42
/// });
/// assert_eq!(fiber.join().unwrap(), 42);
/// ```
#[inline]
#[track_caller]
pub fn spawn<T, F>(closure: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    crate::runtime::current::spawn(Call::new(closure), Plan::new(JobKind::Fiber))
}

/// Starts a fiber on this worker. Its closure and result need not be `Send`.
///
/// ```
/// use std::rc::Rc;
/// use fiber_bridge::fiber;
///
/// let outer = fiber::spawn(|| *fiber::spawn_local(|| Rc::new(7)).join().unwrap());
/// assert_eq!(outer.join().unwrap(), 7);
/// ```
///
/// # Panics
///
/// If this thread is not a worker.
#[track_caller]
pub fn spawn_local<T: 'static>(closure: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    crate::task::spawn_local_planned(Call::new(closure), Plan::new(JobKind::Fiber))
}

/// Lets the jobs that are ready run first. A cancelled fiber unwinds here, as in [`block_on`].
#[inline(always)]
pub fn yield_now() {
    context::yield_now();
}

/// Blocks for `duration`. A cancelled fiber unwinds here, as in [`block_on`].
#[inline]
#[cfg_attr(feature = "tokio", track_caller)]
pub fn sleep(duration: Duration) {
    block_on(time::sleep(duration));
}

/// Blocks until `deadline`. A cancelled fiber unwinds here, as in [`block_on`].
#[inline]
#[cfg_attr(feature = "tokio", track_caller)]
pub fn sleep_until(deadline: Instant) {
    block_on(time::sleep_until(deadline));
}

/// Calls `body` with a deadline on every wait inside it. It works on plain threads too.
///
/// When the deadline has passed, those waits fail as they would in a cancelled fiber. Code that
/// does not wait is not interrupted. Timeouts nest, and each reports only its own deadline.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber;
///
/// let limit = Duration::from_millis(5);
/// assert_eq!(fiber::timeout(limit, || fiber::sleep(Duration::MAX)), Err(fiber::Elapsed));
/// assert_eq!(fiber::timeout(limit, || 7), Ok(7));
/// ```
///
/// # Errors
///
/// If this deadline interrupted a wait. What `body` then returned is dropped.
pub fn timeout<T>(duration: Duration, body: impl FnOnce() -> T) -> Result<T, Elapsed> {
    limited(time::sleep(duration), body)
}

/// [`timeout`] with a point in time.
///
/// # Errors
///
/// If this deadline interrupted a wait.
pub fn timeout_at<T>(deadline: Instant, body: impl FnOnce() -> T) -> Result<T, Elapsed> {
    limited(time::sleep_until(deadline), body)
}

fn limited<T>(limit: Sleep, body: impl FnOnce() -> T) -> Result<T, Elapsed> {
    context::interrupt_when(pin!(limit.into_limit()), body).ok_or(Elapsed)
}
