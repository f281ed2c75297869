//! A fiber runs synchronous code, whose waits suspend the fiber and not its thread.
//!
//! To the code on it, a fiber is a thread: it has thread-locals of its own, and may hold locks and
//! values that are not `Send` across its waits, although it moves between workers.
//! `docs/safety.md` lists how it differs from a kernel thread.

mod builder;
mod coroutine;
mod current;
mod local_cell;
mod run;
mod scope;
mod unblock;

use std::time::{Duration, Instant};

pub use builder::Builder;
pub use coroutine::{Coroutine, Resumed, Yielder};
pub use current::{
    Fiber, current, current_worker, is_fiber, park, park_timeout, reset_stack_peak, stack_use,
};
pub use local_cell::FiberLocal;
pub use run::{Run, host, run};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use unblock::unblock;

pub use crate::carrier::StackUse;
#[doc(hidden)]
pub use crate::context::local::__private;
pub use crate::context::local::LocalKey;
pub use crate::context::{
    Cancelled, LocalScope, block_on, is_cancelled, no_unwind, shield, try_block_on,
};
pub use crate::job::Priority;
pub use crate::time::Elapsed;

use crate::context::{self, Call, JobKind, JoinHandle, Plan};
use crate::time::{self, Sleep};

/// Starts a fiber on the current runtime.
///
/// If it can have no carrier, it ends unstarted with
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

/// Lets the jobs that are ready run first. A cancelled fiber unwinds here, as in [`block_on`].
///
/// ```
/// use fiber_bridge::{fiber, test};
///
/// test::run(|| {
///     let other = fiber::spawn(|| 7);
///     while !other.is_finished() {
///         fiber::yield_now();
///     }
///     assert_eq!(other.join().unwrap(), 7);
/// });
/// ```
#[inline(always)]
pub fn yield_now() {
    context::yield_now();
}

/// Blocks for `duration`. A cancelled fiber unwinds here, as in [`block_on`].
/// [`spawn()`] has an example.
#[inline]
#[track_caller]
pub fn sleep(duration: Duration) {
    block_on(time::sleep(duration));
}

/// Blocks until `deadline`. A cancelled fiber unwinds here, as in [`block_on`].
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let deadline = Instant::now() + Duration::from_millis(1);
/// fiber_bridge::fiber::sleep_until(deadline);
/// assert!(Instant::now() >= deadline);
/// ```
#[inline]
#[track_caller]
pub fn sleep_until(deadline: Instant) {
    block_on(time::sleep_until(deadline));
}

/// Calls `body` with a deadline on every wait inside it. It works on plain threads too.
///
/// When the deadline has passed, those waits fail as they would in a cancelled fiber, where
/// writes that begin afterwards have a grace. Code that does not wait is not interrupted. Timeouts
/// nest, and each reports only its own deadline.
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
/// ```
/// use fiber_bridge::fiber;
///
/// assert_eq!(fiber::timeout_at(std::time::Instant::now(), fiber::park), Err(fiber::Elapsed));
/// ```
///
/// # Errors
///
/// If this deadline interrupted a wait.
pub fn timeout_at<T>(deadline: Instant, body: impl FnOnce() -> T) -> Result<T, Elapsed> {
    limited(time::sleep_until(deadline), body)
}

fn limited<T>(limit: Sleep, body: impl FnOnce() -> T) -> Result<T, Elapsed> {
    context::interrupt_when(&mut limit.into_limit(), body).ok_or(Elapsed)
}
