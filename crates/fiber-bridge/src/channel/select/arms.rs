//! The operations of one `select!`, as a list of nested pairs.
//!
//! Keeping their types lets the compiler see whether the future is `Send`, and gives each arm's
//! outcome its own type, all without allocating.

#![allow(missing_debug_implementations, reason = "only the macros name these")]

use std::sync::Arc;
use std::task::{Poll, Waker};

use futures::future::Either;

use crate::channel::interest::{Interest, Role};
use crate::channel::shared::Channel;
use crate::channel::{Receiver, RecvError, RecvFuture, SendError, Sender};
use crate::sync::wait_list::Key;

/// What a select asks of an arm.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// Happen if that takes no waiting at all.
    Try,
    /// Happen, or queue to be woken.
    Wait(&'a Waker, Role<'a>),
    /// Leave the queue, but happen if a sender has chosen this arm already.
    Settle(&'a Waker),
    /// Happen if the other side is there. The flag says whether waiting frees this thread.
    Probe(&'a Waker, bool),
}

pub trait Arm {
    fn is_rendezvous(&self) -> bool;

    /// Says whether the operation has happened.
    fn step(&mut self, step: Step<'_>) -> Poll<bool>;
}

pub trait Arms {
    /// `Left` for the first arm, `Right` for those after it, and in the end `()` for none.
    type Outcome;

    fn get(&mut self, index: usize) -> &mut dyn Arm;

    /// Withdraws every arm.
    fn finish(self) -> Self::Outcome;
}

impl Arms for () {
    type Outcome = ();

    fn get(&mut self, _: usize) -> &mut dyn Arm {
        unreachable!("the macro counts the arms")
    }

    fn finish(self) {}
}

impl<A: Arm + Conclude, Rest: Arms> Arms for (A, Rest) {
    type Outcome = Either<A::Outcome, Rest::Outcome>;

    fn get(&mut self, index: usize) -> &mut dyn Arm {
        match index.checked_sub(1) {
            None => &mut self.0,
            Some(index) => self.1.get(index),
        }
    }

    fn finish(mut self) -> Self::Outcome {
        match self.0.outcome() {
            Some(outcome) => Either::Left(outcome),
            None => Either::Right(self.1.finish()),
        }
    }
}

/// The part of an arm that depends on its message type.
pub trait Conclude {
    type Outcome;

    fn outcome(&mut self) -> Option<Self::Outcome>;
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
    fn is_rendezvous(&self) -> bool {
        self.future.channel.buffer().is_none()
    }

    fn step(&mut self, step: Step<'_>) -> Poll<bool> {
        let RecvFuture { channel, key } = &mut self.future;
        let poll = match step {
            Step::Try => channel.poll_recv(None).map(Some),
            Step::Wait(waker, role) => {
                let interest = Interest { key, waker, role };
                channel.poll_recv(Some(interest)).map(Some)
            }
            Step::Settle(waker) => channel.poll_settle(key, waker).map(|it| it.map(Ok)),
            Step::Probe(waker, can_suspend) => channel.poll_probe(key, waker, can_suspend),
        };
        poll.map(|outcome| {
            self.outcome = outcome;
            self.outcome.is_some()
        })
    }
}

impl<T> Conclude for RecvArm<'_, T> {
    type Outcome = Result<T, RecvError>;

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
    fn is_rendezvous(&self) -> bool {
        self.channel.buffer().is_none()
    }

    fn step(&mut self, step: Step<'_>) -> Poll<bool> {
        let key = &mut self.key;
        let interest = match step {
            Step::Try | Step::Probe(..) => None,
            Step::Wait(waker, role) => Some(Interest { key, waker, role }),
            Step::Settle(_) => {
                self.channel.withdraw_sender(key);
                return Poll::Ready(false);
            }
        };
        let reserved = self.channel.poll_reserve(interest).is_ready();
        self.outcome = reserved.then(|| Reservation(Some(Sender::join(self.channel))));
        Poll::Ready(reserved)
    }
}

impl<T> Conclude for SendArm<'_, T> {
    type Outcome = Reservation<T>;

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
pub struct Reservation<T>(Option<Sender<T>>);

impl<T> Reservation<T> {
    pub fn send(mut self, message: T) -> Result<(), SendError<T>> {
        self.end(Some(message))
    }

    fn end(&mut self, message: Option<T>) -> Result<(), SendError<T>> {
        let sender = self.0.take();
        sender.map_or(Ok(()), |sender| sender.channel.fulfil(message))
    }
}

impl<T> Drop for Reservation<T> {
    fn drop(&mut self) {
        // With no message there is nothing to fail.
        let _ = self.end(None);
    }
}
