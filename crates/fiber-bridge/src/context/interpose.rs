//! Whether a hooked libc call may suspend the running job.
//!
//! Each job has a flag that says whether its blocking calls may suspend it. It is off in the
//! scheduler, on plain threads, on the blocking pool, in any job that this one starts, and in a
//! child that it forks.

use super::budget;
use super::current;
use super::poll_context::with_value;
use crate::sys::critical;

/// Whether the running job's flag is on, outside any critical section. It is cheap, and safe to ask
/// in a signal handler.
#[inline]
pub fn is_enabled() -> bool {
    current::try_with(|running| {
        running.is_some_and(|running| running.interposed.get() && !running.has_forked())
    }) && critical::depth() == 0
}

/// Calls `body` with the flag on, if there is a job here that can be suspended.
///
/// ```
/// use fiber_bridge::{fiber, interpose};
///
/// let ask = || interpose::enable(interpose::is_enabled);
/// assert!(fiber::spawn(ask).join().unwrap());
/// assert!(!ask());
/// ```
///
/// # Panics
///
/// As [`block_on`](crate::fiber::block_on) does in a task that can have no carrier. No wait inside
/// `body` panics for that reason.
pub fn enable<T>(body: impl FnOnce() -> T) -> T {
    super::claim_carrier();
    // A signal handler that has jumped out has not ended its section.
    let _restore = scopeguard::guard(critical::depth(), critical::set_depth);
    let value = set(true, body);
    current::try_with(|running| running.map(|running| running.interrupts.failed_hook.set(None)));
    value
}

/// Notes that an interruption has just failed a call whose caller may panic at that, as std does
/// for a child's pipe. Such a panic ends the job as cancelled, or the timeout as elapsed.
pub fn note_failed_call() {
    current::try_with(|running| {
        running.map(|running| {
            running.interrupts.failed_hook.set(running.cause().map(|(cause, _)| cause))
        })
    });
}

/// Calls `body` with the flag off.
#[inline]
pub fn disable<T>(body: impl FnOnce() -> T) -> T {
    set(false, body)
}

/// Spends one operation of the job's slice, for a call that may not have to wait. `false` means
/// that the slice is used up: the job's next wait will let the others run, even if it is ready.
#[inline]
pub fn spend_budget() -> bool {
    budget::try_spend()
}

#[inline]
fn set<T>(on: bool, body: impl FnOnce() -> T) -> T {
    current::try_with(|running| match running {
        Some(running) => with_value(&running.interposed, on && running.can_suspend(), body),
        None => body(),
    })
}

/// Whether the running job has a carrier with thread-locals of its own.
#[inline]
pub(crate) fn has_own_identity() -> bool {
    current::try_with(|running| {
        running.is_some_and(|running| running.is_on_carrier() && !running.shares_thread_locals())
    })
}

/// Drops the running job's fiber-locals now. A virtual thread does so before it can be joined.
///
/// # Safety
///
/// None of them may be borrowed.
pub unsafe fn destroy_fiber_locals() {
    current::try_with(|running| {
        // The panic hook has reported it, and dropping it might panic again.
        std::mem::forget(running.map(|running| running.destroy_locals()));
    });
}
