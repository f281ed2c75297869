//! A bounded or an unbounded channel keeps its messages in a buffer.
//!
//! A message is in the queue or with its owner, never with a waiter. The messages are the units
//! of the receivers' wait list, and the free slots those of the senders'.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};

use super::interest::{Interest, Side, admit_or_queue};
use super::{RecvError, SendError};
use crate::wait_list::{Key, Monitor, WaitList, Wakeups};

/// The units that a disconnected channel has: every operation ends at once.
const UNLIMITED: usize = usize::MAX;

/// The capacity of an unbounded channel.
pub(super) const UNBOUNDED: usize = usize::MAX;

/// An unbounded channel that runs empty gives back half its memory, down to this many bytes.
const KEPT_BYTES: usize = 64 << 10;

pub(super) struct Buffer<T> {
    state: Monitor<State<T>>,
    /// Copies of what `state` says, to look at without the lock. They decide nothing.
    looks_writable: AtomicBool,
    looks_readable: AtomicBool,
    /// Counts the changes of those two, and wraps. It is written under the lock.
    version: AtomicUsize,
}

struct State<T> {
    messages: VecDeque<T>,
    capacity: usize,
    /// Slots held for selects that are making their message.
    reserved: usize,
    disconnected: bool,
    senders: WaitList,
    receivers: WaitList,
}

impl<T> Buffer<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            state: Monitor::new(State {
                messages: VecDeque::new(),
                capacity,
                reserved: 0,
                disconnected: false,
                senders: WaitList::new(),
                receivers: WaitList::new(),
            }),
            looks_writable: AtomicBool::new(true),
            looks_readable: AtomicBool::new(false),
            version: AtomicUsize::new(0),
        }
    }

    pub(super) fn looks_writable(&self) -> bool {
        self.looks_writable.load(Relaxed)
    }

    pub(super) fn looks_readable(&self) -> bool {
        self.looks_readable.load(Relaxed)
    }

    pub(super) fn version(&self) -> usize {
        self.version.load(Relaxed)
    }

    pub(super) fn len(&self) -> usize {
        self.state.with(|state, _| state.messages.len())
    }

    /// Takes `message` if there is room. `Ready` with the message left means disconnected.
    #[inline(always)]
    pub(super) fn poll_send(
        &self,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<()> {
        self.with(
            #[inline(always)]
            |state, wakeups| {
                let free = state.sends();
                ready!(admit_or_queue(&mut state.senders, free, 1, interest, wakeups));
                if !state.disconnected
                    && let Some(message) = message.take()
                {
                    state.push(message, wakeups);
                }
                Poll::Ready(())
            },
        )
    }

    /// Holds a slot for [`fulfil`](Self::fulfil), which also reports a disconnection.
    pub(super) fn poll_reserve(&self, interest: Option<Interest<'_>>) -> Poll<()> {
        self.with(|state, wakeups| {
            let free = state.sends();
            let admitted = admit_or_queue(&mut state.senders, free, 1, interest, wakeups);
            admitted.map(|()| state.reserved += 1)
        })
    }

    /// Ends a reservation, with a message or without.
    pub(super) fn fulfil(&self, message: Option<T>) -> Result<(), SendError<T>> {
        self.with(|state, wakeups| {
            state.reserved -= 1;
            match message {
                Some(message) if state.disconnected => return Err(SendError(message)),
                Some(message) => state.push(message, wakeups),
                None => state.senders.dispatch(state.sends(), wakeups),
            }
            Ok(())
        })
    }

    #[inline(always)]
    pub(super) fn poll_recv(&self, interest: Option<Interest<'_>>) -> Poll<Result<T, RecvError>> {
        self.with(
            #[inline(always)]
            |state, wakeups| {
                let len = state.receives();
                ready!(admit_or_queue(&mut state.receivers, len, 1, interest, wakeups));
                Poll::Ready(state.pop(wakeups).ok_or(RecvError))
            },
        )
    }

    /// Is ready if an operation on `side` could happen, and does not carry it out.
    pub(super) fn poll_ready(&self, side: Side, interest: Interest<'_>) -> Poll<()> {
        self.state.with(|state, wakeups| {
            let (waiters, available) = state.side(side);
            admit_or_queue(waiters, available, 0, Some(interest), wakeups)
        })
    }

    pub(super) fn withdraw(&self, side: Side, key: &mut Option<Key>) {
        self.state.with(|state, wakeups| {
            let (waiters, available) = state.side(side);
            waiters.leave(key, available, wakeups);
        });
    }

    pub(super) fn disconnect(&self) {
        self.with(|state, wakeups| {
            state.disconnected = true;
            state.senders.release_all(wakeups);
            state.receivers.release_all(wakeups);
        });
    }

    pub(super) fn take_messages(&self) -> VecDeque<T> {
        self.with(|state, _| mem::take(&mut state.messages))
    }

    #[inline(always)]
    fn with<R>(&self, change: impl FnOnce(&mut State<T>, &mut Wakeups) -> R) -> R {
        self.state.with(
            #[inline(always)]
            |state, wakeups| {
                let result = change(state, wakeups);
                let (writable, readable) = (state.sends() > 0, state.receives() > 0);
                let changed =
                    (writable, readable) != (self.looks_writable(), self.looks_readable());
                self.version.store(self.version().wrapping_add(changed.into()), Relaxed);
                self.looks_writable.store(writable, Relaxed);
                self.looks_readable.store(readable, Relaxed);
                result
            },
        )
    }
}

impl<T> State<T> {
    fn side(&mut self, side: Side) -> (&mut WaitList, usize) {
        let (sends, receives) = (self.sends(), self.receives());
        match side {
            Side::Send => (&mut self.senders, sends),
            Side::Receive => (&mut self.receivers, receives),
        }
    }

    /// How many sends could end now, one way or the other.
    #[inline]
    fn sends(&self) -> usize {
        if self.disconnected {
            UNLIMITED
        } else {
            self.capacity - self.messages.len() - self.reserved
        }
    }

    /// How many receives could end now, one way or the other.
    #[inline]
    fn receives(&self) -> usize {
        if self.disconnected { UNLIMITED } else { self.messages.len() }
    }

    #[inline(always)]
    fn push(&mut self, message: T, wakeups: &mut Wakeups) {
        self.messages.push_back(message);
        self.receivers.dispatch(self.receives(), wakeups);
    }

    #[inline(always)]
    fn pop(&mut self, wakeups: &mut Wakeups) -> Option<T> {
        let message = self.messages.pop_front()?;
        self.senders.dispatch(self.sends(), wakeups);
        let kept = KEPT_BYTES / size_of::<T>().max(1);
        if self.messages.is_empty() && self.capacity == UNBOUNDED && self.messages.capacity() > kept
        {
            self.messages.shrink_to(kept.max(self.messages.capacity() / 2));
        }
        Some(message)
    }
}
