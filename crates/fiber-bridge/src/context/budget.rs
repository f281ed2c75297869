//! Makes a job yield after so many operations, even if none of them has to wait.
//!
//! Plain threads have no budget, because the kernel preempts them.

use std::task::{Context, Poll, Waker, ready};

use super::WaitReason;
use super::current;
use super::poll_context::PollContext;

/// The operations that a job may do in one slice.
pub(super) const FULL: i16 = 256;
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

/// Spends one operation in a future's `poll`. On `Pending`, the waker has been woken.
#[inline]
pub(crate) fn spend(cx: &mut Context<'_>) -> Poll<()> {
    current::try_with(|running| {
        let Some(running) = running.filter(|running| running.can_suspend()) else {
            return Poll::Ready(());
        };
        let left = running.budget.get();
        running.budget.set(if left == OVERDRAWN { FULL } else { left - 1 });
        if left > 0 {
            return Poll::Ready(());
        }
        running.note_exhausted();
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Spends one operation on `poll`, and if that is pending notes `reason` as what the job waits for.
#[inline(always)]
pub(crate) fn operate<T>(
    cx: &mut Context<'_>,
    reason: WaitReason,
    poll: impl FnOnce(&Waker) -> Poll<T>,
) -> Poll<T> {
    ready!(spend(cx));
    let poll = poll(cx.waker());
    if poll.is_pending() {
        super::note(reason);
    }
    poll
}

/// Whether [`spend`] would succeed.
#[inline]
pub(crate) fn remains() -> bool {
    current::try_with(|running| {
        running.is_none_or(|running| running.budget.get() > 0 || !running.can_suspend())
    })
}
