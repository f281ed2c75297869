//! The short internal lock of every primitive.

use std::task::Waker;
use std::{hint, mem};

use crossbeam_utils::Backoff;

use crate::shim::{Mutex, MutexGuard};

/// Spins before each new try for a contended lock: several cache-line transfers' worth of time.
const STAND_BACK: u32 = 24;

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
    #[inline]
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut S, &mut Wakeups) -> R) -> R {
        let mut wakeups = Wakeups::default();
        let mut state = self.0.try_lock().unwrap_or_else(|| self.lock_contended());
        let result = change(&mut state, &mut wakeups);
        drop(state);
        wakeups.deliver();
        result
    }

    /// Backing off lets the holder do several operations while it has the cache line.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, S> {
        let backoff = Backoff::new();
        while !backoff.is_completed() {
            (0..STAND_BACK).for_each(|_| hint::spin_loop());
            backoff.snooze();
            if let Some(state) = self.0.try_lock() {
                return state;
            }
        }
        self.0.lock()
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
    #[inline]
    pub(crate) fn wake(&mut self, waker: Waker) {
        match self.first {
            None => self.first = Some(waker),
            Some(_) => self.others.push(waker),
        }
    }

    /// Drops `waker` unwoken. An operation has one waiter of its own, hence one stale waker.
    #[inline]
    pub(crate) fn discard(&mut self, waker: Waker) {
        debug_assert!(self.stale.is_none());
        self.stale = Some(waker);
    }

    #[inline(always)]
    fn deliver(mut self) {
        if let Some(first) = self.first.take() {
            first.wake();
        }
        if self.others.is_empty() && self.stale.is_none() {
            // It owns nothing, but its destructor would take a call to find that out.
            mem::forget(self);
        } else {
            self.others.drain(..).for_each(Waker::wake);
        }
    }
}
