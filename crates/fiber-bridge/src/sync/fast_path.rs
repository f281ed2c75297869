//! Every operation spends a unit of its job's budget, and tries a fast path before it waits.

use crossbeam_utils::Backoff;

use crate::context::{self, JobKind, block_on, budget, shield};

/// Spends one operation in a call that never waits, so that a loop of them lets other jobs run.
/// Cancellation does not arrive here.
#[inline]
pub(crate) fn cooperate() {
    if !budget::try_spend() {
        yield_if_harmless();
    }
}

/// The caller does not expect a wait. A task may well hold a thread lock, on which every task that
/// ran meanwhile would cost a thread, so it yields at its next `.await`. A job that shares
/// thread-locals has vouched only for the waits that it knows of. If either spins, its worker is
/// handed over.
#[cold]
fn yield_if_harmless() {
    if context::running_kind() != Some(JobKind::Task) && !context::shares_thread_locals() {
        shield(|| block_on(std::future::ready(())));
    }
}

/// Tries an operation ahead of its future: once on a fiber, whose counterpart may need this very
/// thread, and for a moment on a plain thread, for which sleeping is dear.
#[inline(always)]
pub(crate) fn eagerly<R>(mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
    let is_on_fiber = budget::try_spend_where()?;
    let backoff = Backoff::new();
    loop {
        let outcome = attempt();
        if outcome.is_some() || is_on_fiber || backoff.is_completed() {
            return outcome;
        }
        backoff.snooze();
    }
}
