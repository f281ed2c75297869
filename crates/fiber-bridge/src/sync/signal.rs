//! A plain wait for a notification, which `Condvar`, `Barrier` and `Latch` are made of.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::monitor::{Monitor, Wakeups};
use super::wait_list::{Key, WaitList};
use crate::context::{WaitReason, note};

/// Some state, and those who wait for news of it.
pub(super) struct Signal<S>(Monitor<(S, WaitList<()>)>);

/// The waiters of a locked [`Signal`].
pub(super) struct Listeners<'a> {
    list: &'a mut WaitList<()>,
    wakeups: &'a mut Wakeups,
}

impl Listeners<'_> {
    pub(super) fn notify_one(&mut self) -> bool {
        self.list.notify_first(self.wakeups, |()| true).is_some()
    }

    pub(super) fn notify_all(&mut self) -> usize {
        self.list.notify_all(self.wakeups, |()| true)
    }
}

/// Undoes a wait that is given up. Is told whether the waiter had been notified.
pub(super) type Withdraw<S> = fn(&mut S, Listeners<'_>, bool);

impl<S> Signal<S> {
    pub(super) const fn new(state: S) -> Self {
        Self(Monitor::new((state, WaitList::new())))
    }

    pub(super) fn with<R>(&self, change: impl FnOnce(&mut S, Listeners<'_>) -> R) -> R {
        self.0.with(|(state, list), wakeups| change(state, Listeners { list, wakeups }))
    }

    /// Joins the queue at once if `must_wait` says so, in one step with whatever that changes.
    pub(super) fn listen_if(
        &self,
        must_wait: impl FnOnce(&mut S, Listeners<'_>) -> bool,
        withdraw: Withdraw<S>,
    ) -> Option<Listener<'_, S>> {
        let key = self.0.with(|(state, list), wakeups| {
            must_wait(state, Listeners { list, wakeups }).then(|| list.push(Waker::noop(), ()))
        });
        key.map(|key| Listener { signal: self, key: Some(key), withdraw })
    }
}

/// A place in a [`Signal`]'s queue, and a future that is ready once it is notified.
///
/// Unless it ends in [`finish`](Self::finish) with a notification, it is withdrawn.
pub(super) struct Listener<'a, S> {
    signal: &'a Signal<S>,
    key: Option<Key>,
    withdraw: Withdraw<S>,
}

impl<S> Listener<'_, S> {
    /// Leaves the queue, and uses up the notification if there was one.
    pub(super) fn finish(mut self) -> bool {
        self.leave(true)
    }

    fn leave(&mut self, finished: bool) -> bool {
        let Some(key) = self.key.take() else {
            return false;
        };
        self.signal.0.with(|(state, list), wakeups| {
            let ((), notified) = list.remove(key, wakeups);
            if !(finished && notified) {
                (self.withdraw)(state, Listeners { list, wakeups }, notified);
            }
            notified
        })
    }
}

impl<S> Future for Listener<'_, S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let key = self.key.as_ref().expect("a listener is in the list");
        self.signal.0.with(|(_, list), wakeups| {
            if list.is_notified(key) {
                return Poll::Ready(());
            }
            list.keep_waiting(key, cx.waker(), wakeups);
            note(WaitReason::Lock);
            Poll::Pending
        })
    }
}

impl<S> Drop for Listener<'_, S> {
    fn drop(&mut self) {
        self.leave(false);
    }
}
