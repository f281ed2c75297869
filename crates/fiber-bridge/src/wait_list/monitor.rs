//! The short internal lock of every primitive.

use std::mem;
use std::task::Waker;

use crate::shim::Mutex;

/// State behind a thread lock that is held for a few instructions, and never across a wait.
///
/// Waking or dropping a waker may run anybody's code, so both are put off until the lock is
/// released. Callers do the same for the user's values by returning them from the closure.
pub(crate) struct Monitor<S>(Mutex<S>);

impl<S> Monitor<S> {
    pub(crate) const fn new(state: S) -> Self {
        Self(Mutex::new(state))
    }

    /// Runs `change` under the lock, then wakes whom it named.
    #[inline(always)]
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut S, &mut Wakeups) -> R) -> R {
        let mut wakeups = Wakeups::default();
        let result = change(&mut self.0.lock(), &mut wakeups);
        wakeups.deliver();
        result
    }
}

/// What is to be done once a [`Monitor`] is unlocked. Waking one waiter allocates nothing.
#[derive(Default)]
pub(crate) struct Wakeups {
    first: Option<Waker>,
    others: Vec<Waker>,
    stale: Option<Waker>,
}

impl Wakeups {
    #[inline(always)]
    pub(crate) fn wake(&mut self, waker: Waker) {
        match self.first {
            None => self.first = Some(waker),
            Some(_) => self.others = with_one_more(mem::take(&mut self.others), waker),
        }
    }

    /// Drops `waker` unwoken. There is room for one, and any other gets a spurious wake-up.
    #[inline]
    pub(crate) fn discard(&mut self, waker: Waker) {
        match self.stale {
            None => self.stale = Some(waker),
            Some(_) => self.wake(waker),
        }
    }

    #[inline(always)]
    pub(super) fn deliver(self) {
        let Self { first, others, stale } = self;
        if let Some(first) = first {
            first.wake();
        }
        if others.capacity() > 0 {
            wake_all(others);
        } else {
            // It owns nothing, but its destructor would take a call to find that out.
            mem::forget(others);
        }
        drop(stale);
    }
}

// These take the list by value and stay out of line, so that `Wakeups` can live in registers.
#[inline(never)]
fn with_one_more(mut wakers: Vec<Waker>, waker: Waker) -> Vec<Waker> {
    wakers.push(waker);
    wakers
}

#[inline(never)]
fn wake_all(wakers: Vec<Waker>) {
    wakers.into_iter().for_each(Waker::wake);
}
