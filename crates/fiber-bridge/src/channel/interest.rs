//! A caller that is prepared to wait tells the channel how to wake it, and what role it plays.

#![allow(missing_debug_implementations, reason = "users cannot name these")]

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::shim::Mutex;
use crate::wait_list::{Key, Request, WaitList, Wakeups};

/// A caller's wish to be woken when its operation may succeed.
pub(super) struct Interest<'a> {
    /// Its entry among the channel's waiters, once it has one.
    pub(super) key: &'a mut Option<Key>,
    pub(super) waker: &'a Waker,
    pub(super) role: Role<'a>,
    /// Whether it is a blocking call, which unlike a future is sure to act on a wake-up.
    pub(super) blocking: bool,
}

impl Interest<'_> {
    /// A copy to pass to a slow path, so that the fast one can keep the original in registers.
    #[inline(always)]
    pub(super) fn spill(self) -> Self {
        let Interest { key, waker, role, blocking } = self;
        Interest { key, waker, role, blocking }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Receive,
}

/// Why a receiver looks for a sender that is there already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Probe {
    /// It will wait if there is none.
    First,
    /// It will give up if there is none.
    Last,
    /// It is `try_recv`, which does not wait long even for a message that is being made.
    Only,
}

/// Names the room that a channel holds for a select's message.
pub(super) struct Slot(pub(super) usize);

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// One operation, which withdraws when it loses interest.
    Call,
    /// A `Stream` or `Sink`, whose user can lose interest unseen.
    Passive,
    /// One of several operations, of which only one may happen.
    Arm(&'a Arc<Choice>),
}

impl Role<'_> {
    #[inline]
    pub(super) fn request(self) -> Request {
        if matches!(self, Self::Passive) { Request::PASSIVE } else { Request::barging(1) }
    }

    /// Whether it is an arm of a select that a sender has claimed, so that it need not queue.
    #[inline]
    pub(super) fn is_decided(self) -> bool {
        self.choice().is_some_and(|choice| choice.is_made())
    }

    #[inline]
    pub(super) fn choice(&self) -> Option<&Arc<Choice>> {
        match self {
            Self::Arm(choice) => Some(choice),
            Self::Call | Self::Passive => None,
        }
    }
}

/// Asks for leave to carry out an operation that is possible now. Only an arm of a `select!` can be
/// refused, and that select is then sure to be woken by whoever has claimed it.
#[inline]
pub(super) fn may_proceed(interest: Option<&Interest<'_>>) -> bool {
    let choice = interest.and_then(|interest| interest.role.choice());
    choice.is_none_or(|choice| choice.make())
}

/// Lets a caller through if one of `available` messages or slots is free for it, and otherwise
/// queues it. `taken` is how many it will use up: one, or none if it only looks.
#[inline(always)]
pub(super) fn admit_or_queue(
    waiters: &mut WaitList,
    available: usize,
    taken: usize,
    interest: Option<Interest<'_>>,
    wakeups: &mut Wakeups,
) -> Poll<()> {
    let key = interest.as_ref().and_then(|it| *it.key);
    if !waiters.admits(key, Request::barging(1), available, wakeups) {
        if let Some(Interest { key, waker, role, .. }) = interest {
            waiters.wait(key, role.request(), waker, available, wakeups);
        }
        return Poll::Pending;
    }
    if !may_proceed(interest.as_ref()) {
        return Poll::Pending;
    }
    if let Some(Interest { key, .. }) = interest {
        waiters.leave(key, available - taken, wakeups);
    }
    Poll::Ready(())
}

/// The one decision of a waiting `select!`, which a rendezvous sender can make on its behalf.
///
/// Its lock is taken under a channel's lock, never the other way round.
pub struct Choice {
    made: Mutex<bool>,
}

impl Choice {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { made: Mutex::new(false) })
    }

    /// Whether both are arms of one select, which cannot meet itself.
    #[inline]
    pub(super) fn same(one: Option<&Arc<Self>>, other: &Option<Arc<Self>>) -> bool {
        one.zip(other.as_ref()).is_some_and(|(one, other)| Arc::ptr_eq(one, other))
    }

    pub(super) fn is_made(&self) -> bool {
        *self.made.lock()
    }

    /// Returns false if the choice has been made already.
    fn make(&self) -> bool {
        !std::mem::replace(&mut self.made.lock(), true)
    }

    /// Undoes a choice that came to nothing.
    pub(super) fn reopen(&self) {
        *self.made.lock() = false;
    }

    /// Makes the choices of two different selects, or of neither. `None` is a plain operation.
    pub(super) fn make_both(one: Option<&Arc<Self>>, other: Option<&Arc<Self>>) -> bool {
        let (Some(one), Some(other)) = (one, other) else {
            return one.or(other).is_none_or(|choice| choice.make());
        };
        // Two selects may be doing this to each other on two channels: lock in address order.
        let mut both = [one, other];
        both.sort_by_key(|choice| Arc::as_ptr(choice));
        let [mut first, mut second] = both.map(|choice| choice.made.lock());
        let open = !*first && !*second;
        if open {
            (*first, *second) = (true, true);
        }
        open
    }
}
