//! A [`Select`](super::Select) erases the message types of its operations, even of the one that
//! it has chosen.
//!
//! A chosen receive has taken its message already. That waits in the channel's `selected` slab until
//! the caller names the receiver again, which gives the type back.

use std::task::{Poll, Waker};
use std::{fmt, ptr, thread};

use super::choose::Step;
use crate::channel::interest::{Side, Slot};
use crate::channel::shared::Channel;
use crate::channel::{Receiver, RecvError, SendError, Sender};
use crate::wait_list::Key;

/// A channel of any message type.
pub(super) trait AnyChannel: Sync {
    fn is_rendezvous(&self) -> bool;

    fn version(&self) -> usize;

    /// Gives the slot of the message, or of the room for it, if the operation has happened.
    fn step(&self, side: Side, key: &mut Option<Key>, step: Step<'_>) -> Poll<Option<Slot>>;

    fn withdraw(&self, side: Side, key: &mut Option<Key>);

    fn poll_ready(&self, side: Side, key: &mut Option<Key>, waker: &Waker) -> Poll<()>;

    fn unwatch(&self, side: Side, key: &mut Option<Key>);

    /// Frees the slot of an operation that is not completed.
    fn discard(&self, side: Side, slot: Slot);
}

impl<T: Send> AnyChannel for Channel<T> {
    fn is_rendezvous(&self) -> bool {
        Channel::is_rendezvous(self)
    }

    fn version(&self) -> usize {
        Channel::version(self)
    }

    fn step(&self, side: Side, key: &mut Option<Key>, step: Step<'_>) -> Poll<Option<Slot>> {
        let keep = |outcome| Slot(self.selected.with(|slab, _| slab.insert(outcome)));
        match side {
            Side::Send => Poll::Ready(step.reserve(self, key)),
            Side::Receive => step.receive(self, key).map(|outcome| outcome.map(keep)),
        }
    }

    fn withdraw(&self, side: Side, key: &mut Option<Key>) {
        Channel::withdraw(self, side, key);
    }

    fn poll_ready(&self, side: Side, key: &mut Option<Key>, waker: &Waker) -> Poll<()> {
        Channel::poll_ready(self, side, key, waker)
    }

    fn unwatch(&self, side: Side, key: &mut Option<Key>) {
        Channel::unwatch(self, side, key);
    }

    fn discard(&self, side: Side, slot: Slot) {
        match side {
            Side::Send => drop(self.fulfil(slot, None)),
            Side::Receive => drop(self.selected.with(|slab, _| slab.remove(slot.0))),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub(super) index: usize,
    pub(super) channel: &'a dyn AnyChannel,
    pub(super) side: Side,
}

/// The operation that a [`Select`](super::Select) has chosen. Complete it at once, with
/// [`send`](Self::send) or [`recv`](Self::recv): on a rendezvous channel the other side is waiting.
///
/// ```
/// use fiber_bridge::channel::{self, Select};
///
/// let ((sender, receiver), mut select) = (channel::bounded(1), Select::new());
/// let (send, _recv) = (select.send(&sender), select.recv(&receiver));
/// let operation = select.select();
/// assert_eq!(operation.index(), send);
/// operation.send(&sender, 7).unwrap();
/// assert_eq!(select.select().recv(&receiver), Ok(7));
/// ```
///
/// # Panics
///
/// If it is dropped without being completed.
#[must_use = "a selected operation must be completed"]
pub struct SelectedOperation<'a> {
    pub(super) operation: Operation<'a>,
    pub(super) slot: Option<Slot>,
}

impl SelectedOperation<'_> {
    /// The index that the operation was given when it was added.
    /// [`SelectedOperation`] has an example.
    pub fn index(&self) -> usize {
        self.operation.index
    }

    /// Completes a send. It never waits. [`SelectedOperation`] has an example.
    ///
    /// # Errors
    ///
    /// Gives the message back if all receivers are gone.
    ///
    /// # Panics
    ///
    /// If the operation is not a send to the channel of `sender`.
    #[track_caller]
    pub fn send<T>(self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        sender.channel.fulfil(self.complete(Side::Send, &sender.channel), Some(message))
    }

    /// Completes a receive. It never waits. [`SelectedOperation`] has an example.
    ///
    /// # Errors
    ///
    /// If the channel is empty and all senders are gone.
    ///
    /// # Panics
    ///
    /// If the operation is not a receive from the channel of `receiver`.
    #[track_caller]
    pub fn recv<T>(self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        let slot = self.complete(Side::Receive, &receiver.channel);
        receiver.channel.selected.with(|slab, _| slab.remove(slot.0))
    }

    #[track_caller]
    fn complete<T>(mut self, side: Side, channel: &Channel<T>) -> Slot {
        let matches = self.operation.side == side && ptr::addr_eq(self.operation.channel, channel);
        assert!(matches, "this is not the end of the channel that was selected");
        self.slot.take().expect("it is completed once")
    }
}

impl Drop for SelectedOperation<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.operation.channel.discard(self.operation.side, slot);
            assert!(
                thread::panicking(),
                "a selected operation was dropped without being completed"
            );
        }
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectedOperation").field("index", &self.index()).finish_non_exhaustive()
    }
}
