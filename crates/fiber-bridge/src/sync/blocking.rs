//! How an operation meets the job that calls it: its budget, its fast path and its deadline.

use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;

use crate::context::{self, JobKind, block_on, budget, on_fiber_stack, shield};
use crate::time;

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
    if !budget::try_spend() {
        return None;
    }
    let backoff = Backoff::new();
    loop {
        let outcome = attempt();
        if outcome.is_some() || on_fiber_stack() || backoff.is_completed() {
            return outcome;
        }
        backoff.snooze();
    }
}

/// When a timed wait gives up. `None` lies beyond what the clock can express.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(time::now().checked_add(timeout))
    }

    pub(crate) fn at(instant: Instant) -> Self {
        Self(Some(instant))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.0.is_some_and(|instant| instant <= time::now())
    }

    /// Gives `None` if the deadline comes first. The future may then merely have run out of
    /// budget, so callers take one last look at what they waited for.
    pub(crate) async fn limit<F: Future>(self, future: F) -> Option<F::Output> {
        match self.0 {
            Some(instant) => time::timeout_at(instant, future).await.ok(),
            None => Some(future.await),
        }
    }
}
