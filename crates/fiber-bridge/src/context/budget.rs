//! Makes a job yield after so many operations, even if none of them has to wait.
//!
//! Plain threads have no budget, because the kernel preempts them.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use super::WaitReason;
use super::current;
use super::poll_context::{FULL_BUDGET, PollContext};
use crate::integrations::tokio;

/// Refusals after which the budget is refilled without a yield. They mean that something between
/// the job and the operation polls in a loop, such as another executor's `block_on`.
const OVERDRAWN: i16 = -64;

impl PollContext {
    #[cold]
    pub(super) fn note_exhausted(&self) {
        self.job().set_reason(WaitReason::Yield);
        self.job().exhausted.set(true);
    }

    /// Spends one operation, unless that would leave none for the future that is about to be polled.
    #[inline]
    pub(super) fn try_spend(&self) -> bool {
        let left = self.budget.get() > 1;
        if left {
            self.budget.set(self.budget.get() - 1);
        }
        left || !self.can_suspend()
    }
}

/// Spends one operation in a blocking call's fast path. On `false`, take the path that can wait.
#[inline]
pub(crate) fn try_spend() -> bool {
    current::try_with(|running| running.is_none_or(PollContext::try_spend))
}

/// [`try_spend`] that also says, unless it fails, whether a wait here would suspend a job.
#[inline]
pub(crate) fn try_spend_where() -> Option<bool> {
    current::try_with(|running| match running {
        Some(running) => running.try_spend().then(|| running.can_suspend()),
        None => Some(false),
    })
}

/// Spends one operation in a future's `poll`. On `Pending`, the waker has been woken.
#[inline]
pub(crate) fn spend(cx: &mut Context<'_>) -> Poll<()> {
    current::try_with(|running| {
        let Some(running) = running.filter(|running| running.can_suspend()) else {
            return Poll::Ready(());
        };
        let left = running.budget.get();
        running.budget.set(if left == OVERDRAWN { FULL_BUDGET } else { left - 1 });
        if left > 0 {
            return Poll::Ready(());
        }
        running.note_exhausted();
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Polls an operation within the budget of the job or the tokio task that is running, and notes
/// `reason` if it has to wait.
///
/// Only an operation that ends is charged. Otherwise a combinator that polls hundreds of pending
/// futures in order would never reach the last, and never come to rest.
#[inline(always)]
pub(crate) fn operate<T>(
    cx: &mut Context<'_>,
    reason: WaitReason,
    poll: impl FnOnce(&Waker) -> Poll<T>,
) -> Poll<T> {
    current::try_with(
        #[inline(always)]
        |running| {
            match running {
                Some(running) if running.budget.get() > 0 => {}
                Some(_) => ready!(spend(cx)),
                None => ready!(tokio::poll_budget(cx)),
            }
            let poll = poll(cx.waker());
            match (running, poll.is_ready()) {
                (Some(running), true) => running.budget.set((running.budget.get() - 1).max(0)),
                (Some(running), false) => running.job().set_reason(reason),
                (None, true) => tokio::spend_budget(),
                (None, false) => {}
            }
            poll
        },
    )
}

/// Spends one operation, in async code that may have nothing to wait for.
pub(crate) fn consume() -> impl Future<Output = ()> {
    poll_fn(poll_consume)
}

#[inline]
pub(crate) fn poll_consume(cx: &mut Context<'_>) -> Poll<()> {
    operate(cx, WaitReason::Yield, |_| Poll::Ready(()))
}

/// Polls one of many futures, and gives back what it has spent if it is pending.
pub(crate) fn refund_if_pending<T>(poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
    current::try_with(|running| {
        let before = running.map(|running| (running, running.budget.get()));
        let poll = poll();
        if let (Poll::Pending, Some((running, before))) = (&poll, before) {
            running.budget.set(before);
        }
        poll
    })
}

/// Whether [`spend`] would succeed.
#[inline]
pub(crate) fn remains() -> bool {
    current::try_with(|running| {
        running.is_none_or(|running| running.budget.get() > 0 || !running.can_suspend())
    })
}
