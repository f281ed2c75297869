//! A bounded or an unbounded channel keeps its messages in a buffer.
//!
//! A message is in the queue or with its owner, never with a waiter. The messages are the units
//! of the receivers' wait list, and the free slots those of the senders'.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker, ready};

use super::interest::{Interest, Role, Side, admit_or_queue};
use super::{RecvError, SendError};
use crate::wait_list::{Key, Locked, Lone, Monitor, WaitList, Wakeups};

/// The units that a disconnected channel has: every operation ends at once.
const UNLIMITED: usize = usize::MAX;

/// The capacity of an unbounded channel.
pub(super) const UNBOUNDED: usize = usize::MAX;

/// An unbounded channel that runs empty gives back half its memory, down to this many bytes.
const KEPT_BYTES: usize = 64 << 10;

pub(super) struct Buffer<T> {
    state: Monitor<State<T>>,
    /// What `state` says, to look at without the lock: [`WRITABLE`], [`READABLE`], and above those a
    /// count of their changes, which wraps. It decides nothing, and is written under the lock.
    looks: AtomicUsize,
}

const WRITABLE: usize = 1;
const READABLE: usize = 2;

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
            looks: AtomicUsize::new(WRITABLE),
        }
    }

    pub(super) fn looks_writable(&self) -> bool {
        self.version() & WRITABLE != 0
    }

    pub(super) fn looks_readable(&self) -> bool {
        self.version() & READABLE != 0
    }

    pub(super) fn version(&self) -> usize {
        self.looks.load(Relaxed)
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
        let mut locked = self.state.lock();
        let state = locked.state();
        if interest.as_ref().is_none_or(|it| matches!(it.role, Role::Call) && it.key.is_none())
            && state.sends() > 0
            && let Some((messages, receiver)) = state.uncontested()
            && let Some(message) = message.take()
        {
            let waker = receiver.notify();
            messages.push_back(message);
            self.publish(state);
            drop(locked);
            waker.into_iter().for_each(Waker::wake);
            return Poll::Ready(());
        }
        self.poll_send_in_turn(locked, message, interest)
    }

    #[inline(always)]
    fn poll_send_in_turn(
        &self,
        locked: Locked<'_, State<T>>,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<()> {
        self.finish(
            locked,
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
        let mut locked = self.state.lock();
        let state = locked.state();
        if interest.as_ref().is_none_or(|it| matches!(it.role, Role::Call))
            && let Some((messages, receiver)) = state.uncontested()
        {
            if let Some(message) = messages.pop_front() {
                let _stale = interest.and_then(|it| it.key.take()).and_then(|_| receiver.leave());
                state.give_back_memory();
                self.publish(state);
                drop(locked);
                return Poll::Ready(Ok(message));
            }
            if receiver.is_vacant() {
                interest.into_iter().for_each(|it| *it.key = Some(receiver.wait(it.waker)));
                return Poll::Pending;
            }
        }
        self.poll_recv_in_turn(locked, interest)
    }

    #[inline(always)]
    fn poll_recv_in_turn(
        &self,
        locked: Locked<'_, State<T>>,
        interest: Option<Interest<'_>>,
    ) -> Poll<Result<T, RecvError>> {
        self.finish(
            locked,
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

    fn with<R>(&self, change: impl FnOnce(&mut State<T>, &mut Wakeups) -> R) -> R {
        self.finish(self.state.lock(), change)
    }

    #[inline(always)]
    fn finish<R>(
        &self,
        locked: Locked<'_, State<T>>,
        change: impl FnOnce(&mut State<T>, &mut Wakeups) -> R,
    ) -> R {
        locked.finish(
            #[inline(always)]
            |state, wakeups| {
                let result = change(state, wakeups);
                self.publish(state);
                result
            },
        )
    }

    /// Brings `looks` up to date.
    #[inline(always)]
    fn publish(&self, state: &State<T>) {
        let (writable, readable) = (state.sends() > 0, state.receives() > 0);
        let now = usize::from(writable) * WRITABLE + usize::from(readable) * READABLE;
        let before = self.version();
        if before & (WRITABLE | READABLE) != now {
            self.looks.store((before | WRITABLE | READABLE).wrapping_add(1 + now), Relaxed);
        }
    }
}

impl<T> State<T> {
    /// The messages and the one receiver that may be waiting for them, if nobody else has to be
    /// considered. Partners that take turns need no more.
    #[inline(always)]
    fn uncontested(&mut self) -> Option<(&mut VecDeque<T>, &mut Lone<()>)> {
        let is_usual = !self.disconnected && self.senders.lone()?.is_vacant();
        Some((&mut self.messages, self.receivers.lone().filter(|_| is_usual)?))
    }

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
        self.give_back_memory();
        Some(message)
    }

    #[inline(always)]
    fn give_back_memory(&mut self) {
        let kept = KEPT_BYTES / size_of::<T>().max(1);
        if self.capacity == UNBOUNDED && self.messages.is_empty() && self.messages.capacity() > kept
        {
            self.messages.shrink_to(kept.max(self.messages.capacity() / 2));
        }
    }
}
