//! Channels with room for messages: bounded and unbounded.
//!
//! A message is in the queue or with its owner, never with a waiter. Each message added wakes one
//! receiver, and each slot freed one sender. A woken waiter tries again like a newcomer; if it
//! leaves without trying, it wakes the next.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use super::interest::{Interest, may_proceed};
use super::{RecvError, SendError};
use crate::sync::monitor::{Monitor, Wakeups};
use crate::sync::wait_list::{Key, WaitList};

/// The capacity of an unbounded channel.
pub(super) const UNBOUNDED: usize = usize::MAX;

/// An unbounded channel that runs empty gives back half its memory, down to this many bytes.
const KEPT_BYTES: usize = 64 << 10;

pub(super) struct Buffer<T> {
    state: Monitor<State<T>>,
    /// Copies of what `state` says, to look at without the lock. They decide nothing.
    looks_writable: AtomicBool,
    looks_readable: AtomicBool,
}

struct State<T> {
    messages: VecDeque<T>,
    capacity: usize,
    /// Slots held for selects that are making their message.
    reserved: usize,
    disconnected: bool,
    senders: Waiters,
    receivers: Waiters,
}

impl<T> Buffer<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            state: Monitor::new(State {
                messages: VecDeque::new(),
                capacity,
                reserved: 0,
                disconnected: false,
                senders: Waiters(WaitList::new()),
                receivers: Waiters(WaitList::new()),
            }),
            looks_writable: AtomicBool::new(true),
            looks_readable: AtomicBool::new(false),
        }
    }

    pub(super) fn looks_writable(&self) -> bool {
        self.looks_writable.load(Relaxed)
    }

    pub(super) fn looks_readable(&self) -> bool {
        self.looks_readable.load(Relaxed)
    }

    pub(super) fn len(&self) -> usize {
        self.state.with(|state, _| state.messages.len())
    }

    /// Takes `message` if there is room. `Ready` with the message left means disconnected.
    #[inline]
    pub(super) fn poll_send(
        &self,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<()> {
        self.with(|state, wakeups| {
            let ready = state.is_writable();
            state.senders.pass(ready, interest, wakeups).map(|()| {
                if !state.disconnected
                    && let Some(message) = message.take()
                {
                    state.push(message, wakeups);
                }
            })
        })
    }

    /// Holds a slot for [`fulfil`](Self::fulfil), which also reports a disconnection.
    pub(super) fn poll_reserve(&self, interest: Option<Interest<'_>>) -> Poll<()> {
        self.with(|state, wakeups| {
            let ready = state.is_writable();
            let passed = state.senders.pass(ready, interest, wakeups);
            passed.map(|()| state.reserved += 1)
        })
    }

    /// Ends a reservation, with a message or without.
    pub(super) fn fulfil(&self, message: Option<T>) -> Result<(), SendError<T>> {
        self.with(|state, wakeups| {
            state.reserved -= 1;
            match message {
                Some(message) if state.disconnected => return Err(SendError(message)),
                Some(message) => state.push(message, wakeups),
                None => state.senders.wake_one(wakeups),
            }
            Ok(())
        })
    }

    #[inline]
    pub(super) fn poll_recv(&self, interest: Option<Interest<'_>>) -> Poll<Result<T, RecvError>> {
        self.with(|state, wakeups| {
            let ready = state.is_readable();
            let passed = state.receivers.pass(ready, interest, wakeups);
            passed.map(|()| state.pop(wakeups).ok_or(RecvError))
        })
    }

    pub(super) fn withdraw_sender(&self, key: Key) {
        self.state.with(|state, wakeups| {
            let ready = state.is_writable();
            state.senders.withdraw(key, ready, wakeups);
        });
    }

    pub(super) fn withdraw_receiver(&self, key: Key) {
        self.state.with(|state, wakeups| {
            let ready = state.is_readable();
            state.receivers.withdraw(key, ready, wakeups);
        });
    }

    pub(super) fn disconnect(&self) {
        self.with(|state, wakeups| {
            state.disconnected = true;
            state.senders.0.notify_all(wakeups, |_| true);
            state.receivers.0.notify_all(wakeups, |_| true);
        });
    }

    pub(super) fn take_messages(&self) -> VecDeque<T> {
        self.with(|state, _| mem::take(&mut state.messages))
    }

    #[inline]
    fn with<R>(&self, change: impl FnOnce(&mut State<T>, &mut Wakeups) -> R) -> R {
        self.state.with(|state, wakeups| {
            let result = change(state, wakeups);
            self.looks_writable.store(state.is_writable(), Relaxed);
            self.looks_readable.store(state.is_readable(), Relaxed);
            result
        })
    }
}

impl<T> State<T> {
    /// Whether a send would end now, one way or the other.
    fn is_writable(&self) -> bool {
        self.messages.len() + self.reserved < self.capacity || self.disconnected
    }

    /// Whether a receive would end now, one way or the other.
    fn is_readable(&self) -> bool {
        !self.messages.is_empty() || self.disconnected
    }

    #[inline]
    fn push(&mut self, message: T, wakeups: &mut Wakeups) {
        self.messages.push_back(message);
        self.receivers.wake_one(wakeups);
    }

    #[inline]
    fn pop(&mut self, wakeups: &mut Wakeups) -> Option<T> {
        let message = self.messages.pop_front()?;
        self.senders.wake_one(wakeups);
        let kept = KEPT_BYTES / size_of::<T>().max(1);
        if self.messages.is_empty() && self.capacity == UNBOUNDED && self.messages.capacity() > kept
        {
            self.messages.shrink_to(kept.max(self.messages.capacity() / 2));
        }
        Some(message)
    }
}

/// Those who wait on one side of the channel.
struct Waiters(WaitList<Waiter>);

struct Waiter {
    passive: bool,
}

impl Waiters {
    /// Lets a caller through if the channel is `ready` for it, and otherwise queues it.
    #[inline(always)]
    fn pass(
        &mut self,
        ready: bool,
        interest: Option<Interest<'_>>,
        wakeups: &mut Wakeups,
    ) -> Poll<()> {
        if ready && may_proceed(interest.as_ref()) {
            if let Some(key) = interest.and_then(|interest| interest.key.take()) {
                self.0.remove(key, wakeups);
            }
            return Poll::Ready(());
        }
        if !ready && let Some(Interest { key, waker, role }) = interest {
            let passive = role.is_passive();
            self.0.wait(key, waker, wakeups, || Waiter { passive });
        }
        Poll::Pending
    }

    #[inline]
    fn wake_one(&mut self, wakeups: &mut Wakeups) {
        while self.0.has_queued()
            && let Some(Waiter { passive: true }) = self.0.notify_first(wakeups, |_| true)
        {}
    }

    fn withdraw(&mut self, key: Key, ready: bool, wakeups: &mut Wakeups) {
        let (_, notified) = self.0.remove(key, wakeups);
        if notified && ready {
            self.wake_one(wakeups);
        }
    }
}
