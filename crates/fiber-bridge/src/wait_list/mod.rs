//! The list in which every lock and channel keeps its waiters, and the one rule for who goes next.
//!
//! A primitive has some *units* to give out: permits, messages or free slots. It keeps them and a
//! [`WaitList`] in a [`Monitor`]. Before a caller takes units it asks the list whether it may, and
//! after every change the primitive lets the list *dispatch* what is free. The list never owns a
//! unit: a waiter takes its units in its own poll, so one that is dropped has nothing to give back.
//!
//! 1. Waiters are notified in order, as many as the free units can serve.
//! 2. A notified waiter competes with newcomers, so that nothing stands idle while it wakes up.
//! 3. Once it has lost a few races, its units are *reserved* when it is next notified. So nobody
//!    starves. An [in-order](Request::in_order) waiter has no races to lose, and overtakes nobody.
//! 4. A notification that is not acted on *lapses*, with its reservation, and the next waiter is
//!    woken. So a future that nobody polls holds up no one for long. A waiter that comes back to
//!    find its reservation gone was merely slow, and gets twice as long the next time.
//!
//! [`Queue`] has the entries and applies the rules, unless there is only a [`Lone`] waiter. Nobody is
//! awake to apply rule 4, so the [`rescuer`] thread does. It cannot borrow a primitive, which may move
//! or end at any time, so the first time that a list needs it, the queue moves into an allocation
//! that the two share.

#![forbid(unsafe_code)]

mod chain;
mod lone;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod monitor;
mod queue;
mod request;
#[cfg_attr(fiber_bridge_loom, path = "modelled_rescuer.rs")]
pub(crate) mod rescuer;
mod watched;

use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

pub(crate) use self::chain::Key;
pub(crate) use self::lone::Lone;
pub(crate) use self::monitor::{Locked, Monitor, Wakeups};
use self::queue::Totals;
pub(crate) use self::queue::{Queue, Stage};
pub(crate) use self::request::Request;
use self::watched::Watched;
use crate::shim::Mutex;

/// The waiters of one primitive, each with a `W` of the primitive's choosing.
pub(crate) struct WaitList<W = ()> {
    storage: Storage<W>,
}

#[repr(u8)] // A plain tag is quicker to test than a niche.
enum Storage<W> {
    /// No two have waited at once so far.
    Lone(Lone<W>),
    Inline(Queue<W>),
    /// With the queue's totals when it was last used. The rescuer can only have lowered them since,
    /// and then it has woken a waiter, who brings them up to date.
    Shared(Arc<Shared<W>>, Totals),
}

struct Shared<W>(Mutex<Queue<W>>);

impl<W: Send + 'static> WaitList<W> {
    pub(crate) const fn new() -> Self {
        Self { storage: Storage::Lone(Lone::Nobody) }
    }

    #[inline(always)]
    fn totals(&self) -> Totals {
        match &self.storage {
            Storage::Lone(lone) => lone.totals(),
            Storage::Inline(queue) => queue.totals(),
            Storage::Shared(_, totals) => *totals,
        }
    }

    /// The place of its only waiter, if no two have waited at once so far.
    #[inline(always)]
    pub(crate) fn lone(&mut self) -> Option<&mut Lone<W>> {
        if let Storage::Lone(lone) = &mut self.storage { Some(lone) } else { None }
    }

    /// Uses the queue, and calls the rescuer if that leaves others depending on a notified waiter.
    #[inline(always)]
    pub(crate) fn with<R>(
        &mut self,
        wakeups: &mut Wakeups,
        change: impl FnOnce(&mut Queue<W>, &mut Wakeups) -> R,
    ) -> R {
        if let Storage::Lone(_) = self.storage {
            self.make_queue();
        }
        let (result, needs_rescuer) = {
            let mut guard;
            let (queue, copy) = match &mut self.storage {
                Storage::Lone(_) => unreachable!("it has a queue by now"),
                Storage::Inline(queue) => (queue, None),
                Storage::Shared(shared, totals) => {
                    guard = shared.0.lock();
                    (&mut *guard, Some(totals))
                }
            };
            let result = change(queue, wakeups);
            if let Some(copy) = copy {
                *copy = queue.totals();
            }
            (result, queue.start_watch())
        };
        if needs_rescuer {
            wakeups.wake(self.share());
        }
        result
    }

    /// Whether the owner of `key`, or a newcomer, may take its units out of `available`.
    #[inline(always)]
    pub(crate) fn admits(
        &mut self,
        key: Option<Key>,
        request: Request,
        available: usize,
        wakeups: &mut Wakeups,
    ) -> bool {
        if matches!(self.storage, Storage::Lone(_)) && !request.is_in_order() {
            return available >= request.units;
        }
        let Totals { queued, promised, reserved, .. } = self.totals();
        let unopposed = if request.is_in_order() { queued | promised == 0 } else { reserved == 0 };
        available >= request.units
            && (unopposed
                || self.with(
                    wakeups,
                    #[inline(always)]
                    |queue, _| queue.admits(key, request, available),
                ))
    }

    /// Notifies as many waiters as `available` units can serve.
    #[inline(always)]
    pub(crate) fn dispatch(&mut self, available: usize, wakeups: &mut Wakeups) {
        if let Storage::Lone(lone) = &mut self.storage {
            lone.dispatch(available, wakeups);
        } else if self.may_have_queued() && available > self.totals().promised {
            self.with(
                wakeups,
                #[inline(always)]
                |queue, wakeups| queue.dispatch(available, |_| true, wakeups),
            );
        }
    }

    /// Takes the owner of `key` off the list if it is on it, and dispatches what it has left.
    #[inline(always)]
    pub(crate) fn leave(&mut self, key: &mut Option<Key>, available: usize, wakeups: &mut Wakeups) {
        let Some(key) = key.take() else { return };
        if let Storage::Lone(lone) = &mut self.storage {
            return lone.leave().into_iter().for_each(|stale| wakeups.discard(stale));
        }
        self.with(
            wakeups,
            #[inline(always)]
            |queue, wakeups| {
                queue.remove(key, wakeups);
                queue.dispatch(available, |_| true, wakeups);
            },
        );
    }

    /// Whether a newcomer has nobody to consider, so that it need not ask.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.totals().queued | self.totals().promised == 0
    }

    #[inline]
    pub(crate) fn may_have_queued(&self) -> bool {
        self.totals().queued > 0
    }

    /// Wakes every waiter, for a change that ends all their waits. Returns how many were queued.
    #[inline]
    pub(crate) fn release_all(&mut self, wakeups: &mut Wakeups) -> usize {
        if self.may_have_queued() { self.with(wakeups, Queue::release_all) } else { 0 }
    }

    #[cold]
    fn make_queue(&mut self) {
        if let Storage::Lone(lone) = &mut self.storage {
            self.storage = Storage::Inline(mem::replace(lone, Lone::Nobody).into_queue());
        }
    }

    /// Returns a waker that hands the queue to the rescuer, which must wait until it is unlocked.
    #[cold]
    fn share(&mut self) -> Waker {
        let totals = self.totals();
        let shared = match &mut self.storage {
            Storage::Lone(_) => unreachable!("nobody depends on a lone waiter"),
            Storage::Shared(shared, _) => Arc::clone(shared),
            Storage::Inline(queue) => {
                Arc::new(Shared(Mutex::new(mem::replace(queue, Queue::new()))))
            }
        };
        self.storage = Storage::Shared(Arc::clone(&shared), totals);
        shared.into()
    }
}

impl WaitList {
    /// Queues a caller that was not admitted, and dispatches what it could not use.
    #[inline(always)]
    pub(crate) fn wait(
        &mut self,
        key: &mut Option<Key>,
        request: Request,
        waker: &Waker,
        available: usize,
        wakeups: &mut Wakeups,
    ) {
        if let Storage::Lone(lone @ Lone::Nobody) = &mut self.storage
            && request == Lone::<()>::REQUEST
        {
            *key = Some(lone.wait(waker));
            return lone.dispatch(available, wakeups);
        }
        self.with(
            wakeups,
            #[inline(always)]
            |queue, wakeups| {
                queue.wait(key, request, waker, || (), wakeups);
                queue.dispatch(available, |()| true, wakeups);
            },
        );
    }
}

impl<W: Send> Watched for Shared<W> {
    fn tick(&self) -> bool {
        let mut wakeups = Wakeups::default();
        let watched = self.0.lock().tick(&mut wakeups);
        wakeups.deliver();
        watched
    }
}

impl<W: Send + 'static> Wake for Shared<W> {
    fn wake(self: Arc<Self>) {
        rescuer::watch(Arc::<Self>::downgrade(&self));
    }
}
