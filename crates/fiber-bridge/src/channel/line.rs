//! Those who wait on one side of a channel that has room for messages.
//!
//! A *turn* is a message for a receiver, or a free slot for a sender.
//!
//! 1. Each new turn wakes the first waiter, who competes for it with newcomers. So the channel does
//!    not stand idle while that waiter wakes up.
//! 2. A waiter that has lost [`PATIENCE`] such races is *owed* its next turn, which nobody else may
//!    take. So nobody starves.
//! 3. A woken waiter that leaves without its turn wakes the next.
//! 4. A [passive](super::interest::Role::Passive) waiter may never come back. It is owed nothing,
//!    and the one behind it is woken too.

use std::task::Poll;

use super::interest::{Interest, may_proceed};
use crate::sync::monitor::Wakeups;
use crate::sync::wait_list::{Key, PATIENCE, WaitList};

/// The turns that a disconnected channel has: every operation ends at once.
pub(super) const UNLIMITED: usize = usize::MAX;

pub(super) struct Line {
    waiters: WaitList<Waiter>,
    owed: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiter {
    /// It is woken to compete this many more times.
    Patient(u8),
    Owed,
    Passive,
}

impl Line {
    pub(super) fn new() -> Self {
        Self { waiters: WaitList::new(), owed: 0 }
    }

    /// Lets a caller through if one of the `turns` is free for it, and otherwise queues it.
    #[inline(always)]
    pub(super) fn pass(
        &mut self,
        turns: usize,
        interest: Option<Interest<'_>>,
        wakeups: &mut Wakeups,
    ) -> Poll<()> {
        let free = turns > self.owed;
        let Some(interest) = interest else {
            return if free { Poll::Ready(()) } else { Poll::Pending };
        };
        let is_owed = |key| *self.waiters.get(key) == Waiter::Owed;
        if !free && !interest.key.as_ref().is_some_and(is_owed) {
            let Interest { key, waker, role } = interest;
            let waiter =
                if role.is_passive() { Waiter::Passive } else { Waiter::Patient(PATIENCE) };
            self.waiters.wait(key, waker, wakeups, || waiter);
            return Poll::Pending;
        }
        if !may_proceed(Some(&interest)) {
            return Poll::Pending;
        }
        if let Some(key) = interest.key.take() {
            self.remove(key, wakeups);
        }
        Poll::Ready(())
    }

    /// Announces one new turn.
    #[inline(always)]
    pub(super) fn wake_one(&mut self, wakeups: &mut Wakeups) {
        while let Some(waiter) = self.waiters.notify_first(wakeups, |_| true) {
            match waiter {
                Waiter::Passive => continue,
                Waiter::Patient(races @ 1..) => *races -= 1,
                _ => (*waiter, self.owed) = (Waiter::Owed, self.owed + 1),
            }
            return;
        }
    }

    pub(super) fn wake_all(&mut self, wakeups: &mut Wakeups) {
        self.waiters.notify_all(wakeups, |_| true);
    }

    pub(super) fn withdraw(&mut self, key: Key, turns: usize, wakeups: &mut Wakeups) {
        if self.remove(key, wakeups) && turns > self.owed {
            self.wake_one(wakeups);
        }
    }

    /// Returns whether the waiter had been woken.
    #[inline(always)]
    fn remove(&mut self, key: Key, wakeups: &mut Wakeups) -> bool {
        let (waiter, woken) = self.waiters.remove(key, wakeups);
        self.owed -= usize::from(waiter == Waiter::Owed);
        woken
    }
}
