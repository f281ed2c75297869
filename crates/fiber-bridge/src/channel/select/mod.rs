//! Waiting for the first of several channel operations. What is public here is for the macros.

mod arms;
mod syntax;

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

pub use futures::future::Either;

use self::arms::{Arms, Step};
pub use self::arms::{RecvArm, SendArm};
use super::interest::{Choice, Role};
use crate::context::{WaitReason, block_on, budget, note, on_fiber_stack};
use crate::sync::blocking::Deadline;

/// What a select does when no arm is ready.
#[derive(Clone, Copy, Debug)]
pub enum Otherwise {
    Wait,
    WaitFor(Duration),
    GiveUp,
}

#[derive(Debug)]
pub struct Select<A, const N: usize> {
    arms: A,
    /// The order in which the arms are tried.
    order: [usize; N],
}

impl<A: Arms, const N: usize> Select<A, N> {
    /// `count` has an element for each arm.
    pub fn biased(arms: A, count: [(); N]) -> Self {
        let _ = count;
        Self { arms, order: std::array::from_fn(|index| index) }
    }

    pub fn fair(arms: A, count: [(); N]) -> Self {
        let mut select = Self::biased(arms, count);
        shuffle(&mut select.order);
        select
    }

    pub fn run(self, otherwise: Otherwise) -> A::Outcome {
        block_on(self.choose(otherwise, true, on_fiber_stack()))
    }

    pub async fn run_async(self, otherwise: Otherwise) -> A::Outcome {
        self.choose(otherwise, false, true).await
    }

    async fn choose(
        mut self,
        otherwise: Otherwise,
        blocking: bool,
        can_suspend: bool,
    ) -> A::Outcome {
        poll_fn(budget::spend).await;
        let _ = self.any(Step::Try)
            || match otherwise {
                Otherwise::Wait => self.wait(Deadline::NEVER, blocking).await,
                Otherwise::WaitFor(timeout) => self.wait(Deadline::after(timeout), blocking).await,
                Otherwise::GiveUp => false,
            }
            || self.each(|waker| Step::Probe(waker, can_suspend)).await;
        self.arms.finish()
    }

    /// Waits on all arms at once. Returns false, with every arm withdrawn, if none has happened.
    async fn wait(&mut self, deadline: Deadline, blocking: bool) -> bool {
        // Only on a rendezvous channel does somebody else act on a waiter's behalf.
        let choice = (0..N)
            .any(|index| self.arms.get(index).is_rendezvous())
            .then(|| Choice::new(blocking.then(|| thread::current().id())));
        let role = choice.as_ref().map_or(Role::Call, Role::Arm);
        let first = poll_fn(|cx| {
            if self.any(Step::Wait(cx.waker(), role)) {
                return Poll::Ready(());
            }
            note(WaitReason::Channel);
            Poll::Pending
        });
        deadline.limit(first).await.is_some() || self.each(|waker| Step::Settle(waker)).await
    }

    /// Takes `step` on one arm after another, until one happens.
    fn any(&mut self, step: Step<'_>) -> bool {
        let happens = |index| self.arms.get(index).step(step) == Poll::Ready(true);
        self.order.into_iter().any(happens)
    }

    /// Like [`any`](Self::any), but sees each arm's step through before it goes on to the next.
    async fn each(&mut self, step: impl Fn(&Waker) -> Step<'_>) -> bool {
        for index in self.order {
            if poll_fn(|cx| self.arms.get(index).step(step(cx.waker()))).await {
                return true;
            }
        }
        false
    }
}

/// Not inlined, because the generator is a thread-local and a fiber may change threads.
#[inline(never)]
fn shuffle(order: &mut [usize]) {
    fastrand::shuffle(order);
}
