//! The operations of one `select!` form a list of nested pairs.
//!
//! Keeping their types lets the compiler see whether the future is `Send`, and gives each arm's
//! outcome its own type, all without allocating.

use std::sync::Arc;
use std::task::Poll;

use futures::future::Either;

use super::choose::{Arms, Step};
use crate::channel::interest::Slot;
use crate::channel::shared::Channel;
use crate::channel::{Receiver, RecvError, RecvFuture, SendError, Sender};
use crate::wait_list::Key;

pub trait Arm {
    type Outcome;

    fn is_rendezvous(&self) -> bool;

    fn version(&self) -> usize;

    /// Says whether the operation has happened.
    fn step(&mut self, step: Step<'_>) -> Poll<bool>;

    fn outcome(&mut self) -> Option<Self::Outcome>;
}

pub trait ArmList: Arms {
    /// `Left` for the first arm, `Right` for those after it, and in the end `()` for none.
    type Outcome;

    /// Withdraws every arm.
    fn finish(self) -> Self::Outcome;
}

impl Arms for () {
    fn has_rendezvous(&self) -> bool {
        false
    }

    fn version(&self) -> usize {
        0
    }

    fn step(&mut self, _: usize, _: Step<'_>) -> Poll<bool> {
        unreachable!("the macro counts the arms")
    }
}

impl ArmList for () {
    type Outcome = ();

    fn finish(self) {}
}

impl<A: Arm, Rest: Arms> Arms for (A, Rest) {
    fn has_rendezvous(&self) -> bool {
        self.0.is_rendezvous() || self.1.has_rendezvous()
    }

    fn version(&self) -> usize {
        self.0.version().wrapping_add(self.1.version())
    }

    fn step(&mut self, index: usize, step: Step<'_>) -> Poll<bool> {
        match index.checked_sub(1) {
            None => self.0.step(step),
            Some(index) => self.1.step(index, step),
        }
    }
}

impl<A: Arm, Rest: ArmList> ArmList for (A, Rest) {
    type Outcome = Either<A::Outcome, Rest::Outcome>;

    fn finish(mut self) -> Self::Outcome {
        match self.0.outcome() {
            Some(outcome) => Either::Left(outcome),
            None => Either::Right(self.1.finish()),
        }
    }
}

pub struct RecvArm<'a, T> {
    future: RecvFuture<'a, T>,
    outcome: Option<Result<T, RecvError>>,
}

impl<'a, T> RecvArm<'a, T> {
    pub fn new(receiver: &'a Receiver<T>) -> Self {
        Self { future: receiver.recv_async(), outcome: None }
    }
}

impl<T> Arm for RecvArm<'_, T> {
    type Outcome = Result<T, RecvError>;

    fn is_rendezvous(&self) -> bool {
        self.future.channel.is_rendezvous()
    }

    fn version(&self) -> usize {
        self.future.channel.version()
    }

    fn step(&mut self, step: Step<'_>) -> Poll<bool> {
        step.receive(self.future.channel, &mut self.future.key).map(|outcome| {
            self.outcome = outcome;
            self.outcome.is_some()
        })
    }

    fn outcome(&mut self) -> Option<Self::Outcome> {
        self.outcome.take()
    }
}

pub struct SendArm<'a, T> {
    channel: &'a Arc<Channel<T>>,
    key: Option<Key>,
    outcome: Option<Reservation<T>>,
}

impl<'a, T> SendArm<'a, T> {
    pub fn new(sender: &'a Sender<T>) -> Self {
        Self { channel: &sender.channel, key: None, outcome: None }
    }
}

impl<T> Arm for SendArm<'_, T> {
    type Outcome = Reservation<T>;

    fn is_rendezvous(&self) -> bool {
        self.channel.is_rendezvous()
    }

    fn version(&self) -> usize {
        self.channel.version()
    }

    fn step(&mut self, step: Step<'_>) -> Poll<bool> {
        let slot = step.reserve(self.channel, &mut self.key);
        self.outcome = slot.map(|slot| Reservation(Some((Sender::join(self.channel), slot))));
        Poll::Ready(self.outcome.is_some())
    }

    fn outcome(&mut self) -> Option<Self::Outcome> {
        self.outcome.take()
    }
}

impl<T> Drop for SendArm<'_, T> {
    fn drop(&mut self) {
        self.channel.withdraw_sender(&mut self.key);
    }
}

/// Room for the message of the chosen arm, given up if making that message fails.
///
/// It has a sender of its own, so that the body of an arm may drop or replace the user's.
pub struct Reservation<T>(Option<(Sender<T>, Slot)>);

impl<T> Reservation<T> {
    pub fn send(mut self, message: T) -> Result<(), SendError<T>> {
        self.end(Some(message))
    }

    fn end(&mut self, message: Option<T>) -> Result<(), SendError<T>> {
        self.0.take().map_or(Ok(()), |(sender, slot)| sender.channel.fulfil(slot, message))
    }
}

impl<T> Drop for Reservation<T> {
    fn drop(&mut self) {
        // With no message there is nothing to fail.
        let _ = self.end(None);
    }
}
