//! What the senders and receivers of one channel share, whatever its capacity.

use std::future::poll_fn;
use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Poll, Waker};
use std::thread;

use super::buffer::{Buffer, UNBOUNDED};
use super::interest::Interest;
use super::rendezvous::Rendezvous;
use super::{RecvError, SendError};
use crate::JoinHandle;
use crate::context::{block_on, on_fiber_stack, shield};
use crate::sync::wait_list::Key;
use crate::sys::lock::Mutex;

/// Each `poll_` method queues the caller if it gives an [`Interest`], and otherwise only tries.
pub(super) struct Channel<T> {
    flavor: Flavor<T>,
    pub(super) capacity: Option<usize>,
    pub(super) senders: Handles,
    pub(super) receivers: Handles,
    /// The task that sends for the clock, if this is such a channel.
    feeder: Mutex<Option<JoinHandle<()>>>,
}

// No panic leaves a channel halfway through a change, whatever it does to a message.
impl<T> RefUnwindSafe for Channel<T> {}

enum Flavor<T> {
    Buffer(Buffer<T>),
    Rendezvous(Rendezvous<T>),
}

macro_rules! either_flavor {
    ($channel:expr, $flavor:ident => $call:expr) => {
        match &$channel.flavor {
            Flavor::Buffer($flavor) => $call,
            Flavor::Rendezvous($flavor) => $call,
        }
    };
}

impl<T> Channel<T> {
    pub(super) fn new(capacity: Option<usize>) -> Self {
        Self {
            flavor: match capacity.unwrap_or(UNBOUNDED) {
                0 => Flavor::Rendezvous(Rendezvous::new()),
                capacity => Flavor::Buffer(Buffer::new(capacity)),
            },
            capacity,
            senders: Handles(AtomicUsize::new(1)),
            receivers: Handles(AtomicUsize::new(1)),
            feeder: Mutex::new(None),
        }
    }

    #[inline]
    pub(super) fn buffer(&self) -> Option<&Buffer<T>> {
        match &self.flavor {
            Flavor::Buffer(buffer) => Some(buffer),
            Flavor::Rendezvous(_) => None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.buffer().map_or(0, Buffer::len)
    }

    /// While this is `Pending`, `message` is in place or [can be had back](Self::withdraw_sender).
    #[inline]
    pub(super) fn poll_send(
        &self,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<Result<(), SendError<T>>> {
        either_flavor!(self, it => it.poll_send(message, interest))
            .map(|()| message.take().map_or(Ok(()), |left| Err(SendError(left))))
    }

    /// The first half of a send whose message is not made yet. `Ready` calls for a `fulfil`.
    pub(super) fn poll_reserve(&self, interest: Option<Interest<'_>>) -> Poll<()> {
        either_flavor!(self, it => it.poll_reserve(interest))
    }

    pub(super) fn fulfil(&self, message: Option<T>) -> Result<(), SendError<T>> {
        either_flavor!(self, it => it.fulfil(message))
    }

    #[inline]
    pub(super) fn poll_recv(&self, interest: Option<Interest<'_>>) -> Poll<Result<T, RecvError>> {
        either_flavor!(self, it => it.poll_recv(interest))
    }

    /// Receives without waiting for a sender to come, and gives `None` if none is there.
    /// `key` is for the wait on one that is there, but has yet to make its message.
    pub(super) fn poll_probe(
        &self,
        key: &mut Option<Key>,
        waker: &Waker,
        can_suspend: bool,
    ) -> Poll<Option<Result<T, RecvError>>> {
        match &self.flavor {
            Flavor::Buffer(buffer) => match buffer.poll_recv(None) {
                Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
                Poll::Pending => Poll::Ready(None),
            },
            Flavor::Rendezvous(rendezvous) => rendezvous
                .poll_probe(key, waker, |sender| can_suspend || sender != thread::current().id()),
        }
    }

    /// The blocking form of [`poll_probe`](Self::poll_probe).
    #[inline]
    pub(super) fn probe(&self, key: &mut Option<Key>) -> Option<Result<T, RecvError>> {
        let can_suspend = on_fiber_stack();
        let mut poll = |waker: &Waker| self.poll_probe(key, waker, can_suspend);
        match poll(Waker::noop()) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => shield(|| block_on(poll_fn(|cx| poll(cx.waker())))),
        }
    }

    /// Withdraws a receiver whose time is up. Gives the message if a sender had chosen it already.
    pub(super) fn poll_settle(&self, key: &mut Option<Key>, waker: &Waker) -> Poll<Option<T>> {
        match &self.flavor {
            Flavor::Buffer(_) => {
                self.withdraw_receiver(key);
                Poll::Ready(None)
            }
            Flavor::Rendezvous(rendezvous) => rendezvous.poll_settle(key, waker),
        }
    }

    /// Returns the sender's message if the channel was holding it out to receivers.
    #[inline]
    pub(super) fn withdraw_sender(&self, key: &mut Option<Key>) -> Option<T> {
        let key = key.take()?;
        match &self.flavor {
            Flavor::Buffer(buffer) => {
                buffer.withdraw_sender(key);
                None
            }
            Flavor::Rendezvous(rendezvous) => rendezvous.withdraw_sender(key),
        }
    }

    #[inline]
    pub(super) fn withdraw_receiver(&self, key: &mut Option<Key>) {
        if let Some(key) = key.take() {
            either_flavor!(self, it => it.withdraw_receiver(key));
        }
    }

    pub(super) fn disconnect(&self) {
        either_flavor!(self, it => it.disconnect());
    }

    pub(super) fn set_feeder(&self, task: JoinHandle<()>) {
        *self.feeder.lock() = Some(task);
    }

    /// The last receiver is gone: lets go of everything that was meant for it.
    pub(super) fn abandon(&self) {
        self.disconnect();
        let feeder = self.feeder.lock().take();
        if let Some(task) = feeder {
            task.cancel();
        }
        drop(either_flavor!(self, it => it.take_messages()));
    }
}

/// How many handles one side of a channel has. The `Arc` beside it guards against overflow.
pub(super) struct Handles(AtomicUsize);

impl Handles {
    pub(super) fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Returns whether that was the last.
    pub(super) fn remove(&self) -> bool {
        self.0.fetch_sub(1, AcqRel) == 1
    }
}

/// The methods that read the same on both ends of a channel.
macro_rules! observers {
    () => {
        /// How many messages the channel holds at this moment.
        pub fn len(&self) -> usize {
            self.channel.len()
        }

        /// Whether the channel holds no message. A rendezvous channel never does.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// Whether the channel holds all it can. A rendezvous channel always does.
        pub fn is_full(&self) -> bool {
            self.capacity() == Some(self.len())
        }

        /// How many messages the channel can hold, or `None` if it is unbounded.
        pub fn capacity(&self) -> Option<usize> {
            self.channel.capacity
        }

        /// Whether both handles belong to one channel.
        pub fn same_channel(&self, other: &Self) -> bool {
            Arc::ptr_eq(&self.channel, &other.channel)
        }
    };
}
pub(super) use observers;
