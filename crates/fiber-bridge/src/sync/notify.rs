//! `Condvar`, `Barrier`, `Latch` and `Once` are built on this plain wait for a notification.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::context::{WaitReason, note};
use crate::wait_list::{Key, Monitor, Request, Stage, WaitList, Wakeups};

/// Some state, and those who wait for news of it.
pub(super) struct Notify<S>(Monitor<(S, WaitList)>);

// None of the user's code runs while the state is being changed.
impl<S> RefUnwindSafe for Notify<S> {}
impl<S> UnwindSafe for Notify<S> {}

/// The waiters of a locked [`Notify`].
pub(super) struct Listeners<'a> {
    list: &'a mut WaitList,
    wakeups: &'a mut Wakeups,
}

impl Listeners<'_> {
    /// Whether all that are there have been notified.
    pub(super) fn is_empty(&mut self) -> bool {
        self.list.with(self.wakeups, |queue, _| queue.totals().queued == 0)
    }

    pub(super) fn notify_one(&mut self) -> bool {
        self.list.with(self.wakeups, |queue, wakeups| queue.wake_first(Stage::Released, wakeups))
    }

    pub(super) fn notify_all(&mut self) -> usize {
        self.list.release_all(self.wakeups)
    }
}

/// Undoes a wait that is given up. Is told whether the waiter had been notified.
pub(super) type Withdraw<S> = fn(&mut S, Listeners<'_>, bool);

impl<S> Notify<S> {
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
        let mut key = None;
        self.0.with(|(state, list), wakeups| {
            if must_wait(state, Listeners { list, wakeups }) {
                list.wait(&mut key, Request::in_order(1), Waker::noop(), 0, wakeups);
            }
        });
        key.map(|key| Listener { notify: self, key: Some(key), withdraw })
    }
}

/// A place in a [`Notify`]'s queue, and a future that is ready once it is notified.
///
/// Unless it ends in [`finish`](Self::finish) with a notification, it is withdrawn.
pub(super) struct Listener<'a, S> {
    notify: &'a Notify<S>,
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
        self.notify.0.with(|(state, list), wakeups| {
            let notified = list.with(wakeups, |queue, wakeups| {
                let notified = queue.stage(key) == Stage::Released;
                queue.remove(key, wakeups);
                notified
            });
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
        let key = self.key.expect("a listener is in the list");
        self.notify.0.with(|(_, list), wakeups| {
            list.with(wakeups, |queue, wakeups| {
                if queue.stage(key) == Stage::Released {
                    return Poll::Ready(());
                }
                queue.set_waker(key, cx.waker(), wakeups);
                note(WaitReason::Lock);
                Poll::Pending
            })
        })
    }
}

impl<S> Drop for Listener<'_, S> {
    fn drop(&mut self) {
        self.leave(false);
    }
}
