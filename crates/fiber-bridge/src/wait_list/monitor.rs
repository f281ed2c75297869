//! The short internal lock of every primitive.

use std::mem::{self, ManuallyDrop};
use std::task::Waker;

use crate::shim::{Mutex, MutexGuard};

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
        self.lock().finish(change)
    }

    /// For a caller that may find a shortcut. It must not wake or drop a waker while it holds the lock.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_, S> {
        Locked(self.0.lock())
    }
}

pub(crate) struct Locked<'a, S>(MutexGuard<'a, S>);

impl<S> Locked<'_, S> {
    /// Goes on as [`Monitor::with`] does.
    #[inline(always)]
    pub(crate) fn finish<R>(self, change: impl FnOnce(&mut S, &mut Wakeups) -> R) -> R {
        let mut wakeups = Wakeups::default();
        // The lock is released first, also by a panic.
        let result = change(&mut { self }.0, &mut wakeups);
        wakeups.deliver();
        result
    }

    #[inline(always)]
    pub(crate) fn state(&mut self) -> &mut S {
        &mut self.0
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
        // Its destructor would take a call to find out that it owns nothing.
        let mut rest = ManuallyDrop::new(self);
        match (rest.others.capacity() > 0 || rest.stale.is_some(), rest.first.take()) {
            (false, first) => first.into_iter().for_each(Waker::wake),
            (true, first) => wake_all(first, mem::take(&mut rest.others), rest.stale.take()),
        }
    }
}

// These take the list by value and stay out of line, so that `Wakeups` can live in registers.
#[inline(never)]
fn with_one_more(mut wakers: Vec<Waker>, waker: Waker) -> Vec<Waker> {
    wakers.push(waker);
    wakers
}

#[inline(never)]
fn wake_all(first: Option<Waker>, others: Vec<Waker>, _stale: Option<Waker>) {
    first.into_iter().chain(others).for_each(Waker::wake);
}
