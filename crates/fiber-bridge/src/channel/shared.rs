//! The ends of a channel share one `Channel`, which passes each call on to its flavour.

use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Poll, Waker};
use std::time::Instant;

use slab::Slab;

use super::buffer::{Buffer, UNBOUNDED};
use super::clock::Clock;
use super::interest::{Interest, Probe, Role, Side, Slot};
use super::rendezvous::Rendezvous;
use super::{RecvError, SendError};
use crate::context;
use crate::wait_list::{Key, Monitor};

/// Each `poll_` method queues the caller if it gives an [`Interest`], and otherwise only tries.
pub(super) struct Channel<T> {
    flavor: Flavor<T>,
    pub(super) capacity: Option<usize>,
    pub(super) senders: Handles,
    pub(super) receivers: Handles,
    /// What a `Select` has received, until its caller completes the operation.
    pub(super) selected: Monitor<Slab<Result<T, RecvError>>>,
}

// No panic leaves a channel halfway through a change, whatever it does to a message.
impl<T> RefUnwindSafe for Channel<T> {}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Flavor<T> {
    Buffer(Buffer<T>),
    Rendezvous(Box<Rendezvous<T>>),
    /// The function proves that the messages are instants.
    Clock(Arc<Clock>, fn(Instant) -> T),
    Never,
}

const NO_SENDER: &str = "a clock channel has no sender";

impl Channel<Instant> {
    pub(super) fn clock(clock: Arc<Clock>) -> Self {
        Self::of(Flavor::Clock(clock, |due| due), Some(1))
    }
}

impl<T> Channel<T> {
    pub(super) fn new(capacity: Option<usize>) -> Self {
        let flavor = match capacity.unwrap_or(UNBOUNDED) {
            0 => Flavor::Rendezvous(Box::new(Rendezvous::new())),
            capacity => Flavor::Buffer(Buffer::new(capacity)),
        };
        Self::of(flavor, capacity)
    }

    pub(super) fn never() -> Self {
        Self::of(Flavor::Never, Some(0))
    }

    fn of(flavor: Flavor<T>, capacity: Option<usize>) -> Self {
        Self {
            flavor,
            capacity,
            senders: Handles(AtomicUsize::new(1)),
            receivers: Handles(AtomicUsize::new(1)),
            selected: Monitor::new(Slab::new()),
        }
    }

    #[inline]
    pub(super) fn buffer(&self) -> Option<&Buffer<T>> {
        if let Flavor::Buffer(buffer) = &self.flavor { Some(buffer) } else { None }
    }

    /// A number that changes whenever a buffer becomes or stops being empty or full.
    pub(super) fn version(&self) -> usize {
        self.buffer().map_or(0, Buffer::version)
    }

    pub(super) fn is_rendezvous(&self) -> bool {
        matches!(self.flavor, Flavor::Rendezvous(_))
    }

    /// All channels that never get a message count as one.
    pub(super) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || matches!((&self.flavor, &other.flavor), (Flavor::Never, Flavor::Never))
    }

    pub(super) fn len(&self) -> usize {
        match &self.flavor {
            Flavor::Buffer(buffer) => buffer.len(),
            Flavor::Clock(clock, _) => clock.len(),
            Flavor::Rendezvous(_) | Flavor::Never => 0,
        }
    }

    /// While this is `Pending`, `message` stays in place.
    #[inline]
    pub(super) fn poll_send(
        &self,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<Result<(), SendError<T>>> {
        let poll = match &self.flavor {
            Flavor::Buffer(buffer) => buffer.poll_send(message, interest),
            Flavor::Rendezvous(rendezvous) => {
                rendezvous.poll_send(message, interest.map(Interest::spill))
            }
            Flavor::Clock(..) | Flavor::Never => unreachable!("{NO_SENDER}"),
        };
        poll.map(|()| message.take().map_or(Ok(()), |left| Err(SendError(left))))
    }

    /// The first half of a send whose message is not made yet. `Ready` calls for a `fulfil`.
    pub(super) fn poll_reserve(&self, interest: Option<Interest<'_>>) -> Poll<Slot> {
        match &self.flavor {
            Flavor::Buffer(buffer) => buffer.poll_reserve(interest).map(|()| Slot(0)),
            Flavor::Rendezvous(rendezvous) => rendezvous.poll_reserve(interest),
            Flavor::Clock(..) | Flavor::Never => unreachable!("{NO_SENDER}"),
        }
    }

    pub(super) fn fulfil(&self, slot: Slot, message: Option<T>) -> Result<(), SendError<T>> {
        match &self.flavor {
            Flavor::Buffer(buffer) => buffer.fulfil(message),
            Flavor::Rendezvous(rendezvous) => rendezvous.fulfil(slot, message),
            Flavor::Clock(..) | Flavor::Never => unreachable!("{NO_SENDER}"),
        }
    }

    #[inline(always)]
    pub(super) fn poll_recv(&self, interest: Interest<'_>) -> Poll<Result<T, RecvError>> {
        match self.buffer() {
            Some(buffer) => buffer.poll_recv(Some(interest)),
            None => self.poll_recv_without_buffer(interest.spill()),
        }
    }

    #[inline(never)]
    fn poll_recv_without_buffer(&self, interest: Interest<'_>) -> Poll<Result<T, RecvError>> {
        match &self.flavor {
            Flavor::Buffer(_) => unreachable!("`poll_recv` serves a buffer itself"),
            Flavor::Rendezvous(rendezvous) => rendezvous.poll_recv(interest),
            Flavor::Clock(clock, wrap) => clock.poll_recv(Some(interest)).map(wrap).map(Ok),
            Flavor::Never => Poll::Pending,
        }
    }

    /// Receives without waiting for a sender to come, and gives `None` if none is there.
    /// `key` is for the wait on a rendezvous sender that is there, but has yet to hand over.
    #[inline]
    pub(super) fn poll_probe(
        &self,
        key: &mut Option<Key>,
        waker: &Waker,
        probe: Probe,
        blocking: bool,
    ) -> Poll<Option<Result<T, RecvError>>> {
        let poll = match &self.flavor {
            Flavor::Buffer(buffer) => buffer.poll_recv(None),
            Flavor::Rendezvous(it) => return it.poll_probe(key, waker, probe, blocking),
            Flavor::Clock(clock, wrap) => clock.poll_recv(None).map(wrap).map(Ok),
            Flavor::Never => Poll::Pending,
        };
        Poll::Ready(if let Poll::Ready(outcome) = poll { Some(outcome) } else { None })
    }

    /// Withdraws a receiver whose time is up. Gives the message if a sender had chosen it already.
    pub(super) fn poll_settle(&self, key: &mut Option<Key>, waker: &Waker) -> Poll<Option<T>> {
        if let Flavor::Rendezvous(rendezvous) = &self.flavor {
            return rendezvous.poll_settle(key, waker);
        }
        self.withdraw_receiver(key);
        Poll::Ready(None)
    }

    /// Is ready if an operation on `side` could happen. `key` must be given to [`Self::unwatch`].
    pub(super) fn poll_ready(&self, side: Side, key: &mut Option<Key>, waker: &Waker) -> Poll<()> {
        let interest = Interest { key, waker, role: Role::Call, blocking: false };
        match &self.flavor {
            Flavor::Buffer(buffer) => buffer.poll_ready(side, interest),
            Flavor::Rendezvous(rendezvous) => rendezvous.poll_ready(side, interest.key, waker),
            Flavor::Clock(clock, _) => clock.poll_ready(interest),
            Flavor::Never => Poll::Pending,
        }
    }

    pub(super) fn unwatch(&self, side: Side, key: &mut Option<Key>) {
        match &self.flavor {
            Flavor::Rendezvous(rendezvous) => rendezvous.unwatch(side, key),
            _ => self.withdraw(side, key),
        }
    }

    #[inline]
    pub(super) fn withdraw_sender(&self, key: &mut Option<Key>) {
        self.withdraw(Side::Send, key);
    }

    #[inline]
    pub(super) fn withdraw_receiver(&self, key: &mut Option<Key>) {
        self.withdraw(Side::Receive, key);
    }

    #[inline]
    pub(super) fn withdraw(&self, side: Side, key: &mut Option<Key>) {
        if let Some(key) = key.take() {
            self.remove(side, key);
        }
    }

    fn remove(&self, side: Side, key: Key) {
        match (&self.flavor, side) {
            (Flavor::Buffer(buffer), _) => buffer.withdraw(side, &mut Some(key)),
            (Flavor::Rendezvous(it), Side::Send) => it.withdraw_sender(key),
            (Flavor::Rendezvous(it), Side::Receive) => it.withdraw_receiver(&mut Some(key)),
            (Flavor::Clock(clock, _), _) => clock.withdraw(&mut Some(key)),
            (Flavor::Never, _) => unreachable!("it keeps no waiters"),
        }
    }

    pub(super) fn disconnect(&self) {
        match &self.flavor {
            Flavor::Buffer(buffer) => buffer.disconnect(),
            Flavor::Rendezvous(rendezvous) => rendezvous.disconnect(),
            Flavor::Clock(..) | Flavor::Never => {}
        }
    }

    /// The last receiver is gone: lets go of everything that was meant for it.
    pub(super) fn abandon(&self) {
        self.disconnect();
        let messages = match &self.flavor {
            Flavor::Buffer(buffer) => buffer.take_messages(),
            Flavor::Rendezvous(rendezvous) => rendezvous.take_messages(),
            Flavor::Clock(..) | Flavor::Never => return,
        };
        // If a destructor panics, the rest are leaked, as crossbeam's are: a second panic would abort.
        // A cancellation does not unwind twice, so after one they are still dropped.
        let mut rest = scopeguard::guard(messages.into_iter(), |rest| {
            if rest.len() > 0 && !context::is_cancelled() {
                rest.for_each(std::mem::forget);
            }
        });
        rest.by_ref().for_each(drop);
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
        ///
        /// ```
        /// let (sender, receiver) = fiber_bridge::channel::bounded(1);
        /// assert!(receiver.is_empty() && receiver.same_channel(&receiver.clone()));
        /// sender.send(7).unwrap();
        /// assert_eq!((sender.len(), sender.capacity(), sender.is_full()), (1, Some(1), true));
        /// ```
        pub fn len(&self) -> usize {
            self.channel.len()
        }

        /// Whether the channel holds no message. A rendezvous channel never does.
        /// [`len`](Self::len) has an example.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// Whether the channel holds all it can. A rendezvous channel always does.
        /// [`len`](Self::len) has an example.
        pub fn is_full(&self) -> bool {
            self.capacity() == Some(self.len())
        }

        /// How many messages the channel can hold, or `None` if it is unbounded.
        /// [`len`](Self::len) has an example.
        pub fn capacity(&self) -> Option<usize> {
            self.channel.capacity
        }

        /// Whether both handles belong to one channel. [`len`](Self::len) has an example.
        pub fn same_channel(&self, other: &Self) -> bool {
            self.channel.is(&other.channel)
        }
    };
}
pub(super) use observers;
