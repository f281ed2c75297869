//! Every select picks its arm by this one procedure.
//!
//! It first probes each arm in turn. If none happens it queues on all of them at once, and when its
//! time is up it settles any claim that a rendezvous sender has on it and takes a last look.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::channel::RecvError;
use crate::channel::interest::{Choice, Interest, Probe, Role, Slot};
use crate::channel::shared::Channel;
use crate::context::{WaitReason, budget, note};
use crate::sync::deadline::Deadline;
use crate::wait_list::Key;

/// What a select does when no arm is ready.
#[derive(Clone, Copy, Debug)]
pub enum Otherwise {
    Wait,
    WaitFor(Duration),
    WaitUntil(Instant),
    GiveUp,
}

/// What a select asks of an arm.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    kind: Kind<'a>,
    waker: &'a Waker,
    blocking: bool,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    /// Happen if the other side is there.
    Probe(Probe),
    /// Happen, or queue to be woken.
    Wait(Role<'a>),
    /// Leave the queue, but happen if a sender has chosen this arm already.
    Settle,
}

impl Step<'_> {
    /// Takes the step for an arm that receives. Gives the outcome if the arm has happened.
    pub(super) fn receive<T>(
        self,
        channel: &Channel<T>,
        key: &mut Option<Key>,
    ) -> Poll<Option<Result<T, RecvError>>> {
        let Self { kind, waker, blocking } = self;
        match kind {
            Kind::Probe(probe) => channel.poll_probe(key, waker, probe, blocking),
            Kind::Wait(role) => {
                channel.poll_recv(Interest { key, waker, role, blocking }).map(Some)
            }
            Kind::Settle => channel.poll_settle(key, waker).map(|it| it.map(Ok)),
        }
    }

    /// Takes the step for an arm that sends. Gives room for the message if the arm has happened.
    pub(super) fn reserve<T>(self, channel: &Channel<T>, key: &mut Option<Key>) -> Option<Slot> {
        let Self { kind, waker, blocking } = self;
        let interest = match kind {
            Kind::Probe(_) => None,
            Kind::Wait(role) => Some(Interest { key, waker, role, blocking }),
            Kind::Settle => {
                channel.withdraw_sender(key);
                return None;
            }
        };
        match channel.poll_reserve(interest) {
            Poll::Ready(slot) => Some(slot),
            Poll::Pending => None,
        }
    }
}

/// The arms of one select, by number. They withdraw when they are dropped.
pub trait Arms {
    fn has_rendezvous(&self) -> bool;

    /// The wrapping sum of the versions of their channels.
    fn version(&self) -> usize;

    /// Says whether the arm has happened.
    fn step(&mut self, index: usize, step: Step<'_>) -> Poll<bool>;
}

/// Makes at most one of `arms` happen, and prefers those that are early in `order`.
pub(super) async fn choose(
    arms: &mut impl Arms,
    order: &[usize],
    otherwise: Otherwise,
    blocking: bool,
) {
    budget::consume().await;
    let mut select = Selection { arms, order, blocking };
    let deadline = match otherwise {
        Otherwise::Wait => Some(Deadline::NEVER),
        Otherwise::WaitFor(timeout) => Some(Deadline::after(timeout)),
        Otherwise::WaitUntil(instant) => Some(Deadline::at(instant)),
        Otherwise::GiveUp => None,
    };
    if let Some(deadline) = deadline
        && (select.each(Kind::Probe(Probe::First)).await || select.wait(deadline).await)
    {
        return;
    }
    // The arms are probed one after another. That shows a moment at which none was ready only if no
    // channel has changed meanwhile.
    loop {
        let before = select.arms.version();
        let happened = select.each(Kind::Probe(Probe::Last)).await;
        if happened || order.len() < 2 || select.arms.version() == before {
            return;
        }
        budget::consume().await;
    }
}

struct Selection<'a, A> {
    arms: &'a mut A,
    order: &'a [usize],
    blocking: bool,
}

impl<A: Arms> Selection<'_, A> {
    /// Waits on all arms at once. Returns false, with every arm withdrawn, if none has happened.
    async fn wait(&mut self, deadline: Deadline) -> bool {
        // Only on a rendezvous channel does somebody else act on a waiter's behalf.
        let choice = self.arms.has_rendezvous().then(Choice::new);
        let kind = Kind::Wait(choice.as_ref().map_or(Role::Call, Role::Arm));
        let first = poll_fn(|cx| {
            let step = Step { kind, waker: cx.waker(), blocking: self.blocking };
            if self.order.iter().any(|&index| self.arms.step(index, step) == Poll::Ready(true)) {
                return Poll::Ready(());
            }
            note(WaitReason::Channel);
            Poll::Pending
        });
        deadline.limit(first).await.is_some() || self.each(Kind::Settle).await
    }

    /// Sees a step through on one arm after another, until one happens.
    async fn each(&mut self, kind: Kind<'_>) -> bool {
        let mut rest = self.order;
        poll_fn(|cx| {
            let step = Step { kind, waker: cx.waker(), blocking: self.blocking };
            while let Some((&index, others)) = rest.split_first() {
                match self.arms.step(index, step) {
                    Poll::Ready(false) => rest = others,
                    Poll::Ready(true) => return Poll::Ready(true),
                    Poll::Pending => {
                        note(WaitReason::Channel);
                        return Poll::Pending;
                    }
                }
            }
            Poll::Ready(false)
        })
        .await
    }
}

/// Not inlined, so that a job which shares thread-locals keeps no address of the generator across
/// a wait.
#[inline(never)]
pub(super) fn shuffle(order: &mut [usize]) {
    fastrand::shuffle(order);
}
