//! What a caller that is prepared to wait tells a channel about itself.

#![allow(missing_debug_implementations, reason = "users cannot name these")]

use std::sync::Arc;
use std::task::Waker;
use std::thread::ThreadId;

use crate::shim::Mutex;
use crate::sync::wait_list::Key;

/// A caller's wish to be woken when its operation may succeed.
pub(super) struct Interest<'a> {
    /// Its entry among the channel's waiters, once it has one.
    pub(super) key: &'a mut Option<Key>,
    pub(super) waker: &'a Waker,
    pub(super) role: Role<'a>,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// One operation, which withdraws when it loses interest.
    Call,
    /// A `Stream` or `Sink`, whose user can lose interest unseen. It is woken like any waiter, but
    /// the one behind it is woken as well.
    Passive,
    /// One of several operations, of which only one may happen.
    Arm(&'a Arc<Choice>),
}

impl Role<'_> {
    pub(super) fn is_passive(self) -> bool {
        matches!(self, Self::Passive)
    }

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

/// The one decision of a waiting `select!`, which a rendezvous sender can make on its behalf.
///
/// Its lock is taken under a channel's lock, never the other way round.
pub struct Choice {
    made: Mutex<bool>,
    /// Where a blocking `select!` runs. `None` for a future, which may never be polled again.
    pub(super) thread: Option<ThreadId>,
}

impl Choice {
    pub(super) fn new(thread: Option<ThreadId>) -> Arc<Self> {
        Arc::new(Self { made: Mutex::new(false), thread })
    }

    /// Returns false if the choice has been made already.
    fn make(&self) -> bool {
        !std::mem::replace(&mut self.made.lock(), true)
    }

    /// Undoes a choice that came to nothing.
    pub(super) fn reopen(&self) {
        *self.made.lock() = false;
    }

    /// Makes the choices of both sides of a rendezvous, or of neither. `None` is a plain operation.
    pub(super) fn make_both(one: Option<&Arc<Self>>, other: Option<&Arc<Self>>) -> bool {
        let (Some(one), Some(other)) = (one, other) else {
            return one.or(other).is_none_or(|choice| choice.make());
        };
        if Arc::ptr_eq(one, other) {
            return false;
        }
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
