//! What a crate that interposes on libc needs from the scheduler. Programs use `fiber-bridge-hook`.
//!
//! Each job has a flag that says whether its blocking calls may suspend it. A thread-local could
//! not do that: this flag leaves the thread when its job is suspended, and is off in the
//! scheduler, on plain threads, on the blocking pool, and in any job that this one starts or hosts.

use super::budget;
use super::frame::{self, with_value};

/// Whether the running job's flag is on. It is cheap, and safe to ask in a signal handler.
#[inline]
pub fn is_enabled() -> bool {
    frame::try_with(|frame| frame.is_some_and(|frame| frame.interposed.get()))
}

/// Calls `body` with the flag on, if there is a stack here that can be suspended.
///
/// ```
/// use fiber_bridge::{fiber, interpose};
///
/// // SAFETY: the closure makes no call into libc.
/// let ask = || unsafe { interpose::enable(interpose::is_enabled) };
/// assert!(fiber::spawn(ask).join().unwrap());
/// assert!(!ask());
/// ```
///
/// # Safety
///
/// `body` must stay sound if other jobs run on this thread during any of its calls into libc.
///
/// # Panics
///
/// As [`block_on`](crate::fiber::block_on) does in a task that can have no stack. No wait inside
/// `body` panics for that reason.
pub unsafe fn enable<T>(body: impl FnOnce() -> T) -> T {
    frame::claim_stack();
    set(true, body)
}

/// Calls `body` with the flag off.
#[inline]
pub fn disable<T>(body: impl FnOnce() -> T) -> T {
    set(false, body)
}

/// Spends one operation of the job's turn, for a call that may not have to wait. `false` means
/// that the turn is used up: the job's next wait will let the others run, even if it is ready.
#[inline]
pub fn spend_budget() -> bool {
    budget::try_spend()
}

#[inline]
fn set<T>(on: bool, body: impl FnOnce() -> T) -> T {
    frame::try_with(|frame| match frame {
        Some(frame) => with_value(&frame.interposed, on && frame.can_suspend(), body),
        None => body(),
    })
}
