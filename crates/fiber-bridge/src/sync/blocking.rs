//! How an operation meets the job that calls it: its budget, its fast path and its deadline.

use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;

use crate::context::{WaitReason, block_on, budget, note, on_fiber_stack, shield};
use crate::time;

/// Spends one operation in a call that never waits, so that a loop of them lets other jobs run.
/// Cancellation does not arrive here.
#[inline]
pub(crate) fn cooperate() {
    if !budget::try_spend() {
        renew_budget();
    }
}

/// Lets other jobs run if the budget is spent, which earns a new one.
#[cold]
pub(crate) fn renew_budget() {
    shield(|| block_on(std::future::ready(())));
}

/// Polls an operation within the job's budget, and notes `reason` if it has to wait.
///
/// Only an operation that ends is charged. Otherwise a combinator that polls hundreds of pending
/// futures in order would never reach the last, and never come to rest.
#[inline(always)]
pub(crate) fn operate<T>(
    cx: &mut Context<'_>,
    reason: WaitReason,
    poll: impl FnOnce(&Waker) -> Poll<T>,
) -> Poll<T> {
    if !budget::remains() {
        ready!(budget::spend(cx));
    }
    let poll = poll(cx.waker());
    match poll {
        Poll::Ready(_) => _ = budget::spend(cx),
        Poll::Pending => note(reason),
    }
    poll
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
