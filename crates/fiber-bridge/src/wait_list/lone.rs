//! The waiter of a list that has never had two, which needs no queue.
//!
//! Nobody depends on it and nothing is reserved for it, so the list's rules come down to waking it
//! when a unit is free. For anything more, it becomes the first entry of a queue, with the same key.

use std::mem;
use std::task::Waker;

use super::queue::{Queue, Totals};
use super::{Key, Request, Wakeups};

pub(crate) enum Lone<W> {
    Nobody,
    Queued(Waker, W),
    Notified(W),
}

impl<W> Lone<W> {
    /// What it has asked for.
    pub(super) const REQUEST: Request = Request::barging(1);

    #[inline(always)]
    pub(super) fn totals(&self) -> Totals {
        let queued = matches!(self, Lone::Queued(..)).into();
        Totals { queued, promised: matches!(self, Lone::Notified(_)).into(), ..Totals::NONE }
    }

    #[inline(always)]
    pub(crate) fn is_vacant(&self) -> bool {
        matches!(self, Lone::Nobody)
    }

    /// Says that a unit is free, and returns the waker that is to be woken.
    #[inline(always)]
    #[must_use]
    pub(crate) fn notify(&mut self) -> Option<Waker> {
        if matches!(self, Lone::Queued(..))
            && let Lone::Queued(waker, waiter) = mem::replace(self, Lone::Nobody)
        {
            *self = Lone::Notified(waiter);
            return Some(waker);
        }
        None
    }

    #[inline(always)]
    pub(super) fn dispatch(&mut self, available: usize, wakeups: &mut Wakeups) {
        if available > 0
            && let Some(waker) = self.notify()
        {
            wakeups.wake(waker);
        }
    }

    /// Returns the waker that is to be dropped.
    #[inline(always)]
    #[must_use]
    pub(crate) fn leave(&mut self) -> Option<Waker> {
        if let Lone::Queued(stale, _) = mem::replace(self, Lone::Nobody) {
            Some(stale)
        } else {
            None
        }
    }

    pub(super) fn into_queue(self) -> Queue<W> {
        let mut queue = Queue::new();
        match self {
            Lone::Nobody => {}
            Lone::Queued(waker, waiter) => _ = queue.push(Self::REQUEST, waker, waiter),
            Lone::Notified(waiter) => {
                queue.push(Self::REQUEST, Waker::noop().clone(), waiter);
                queue.dispatch(1, |_| true, &mut Wakeups::default());
            }
        }
        queue
    }
}

impl Lone<()> {
    /// Takes the place, which must be [vacant](Self::is_vacant).
    #[inline(always)]
    pub(crate) fn wait(&mut self, waker: &Waker) -> Key {
        mem::forget(mem::replace(self, Lone::Queued(waker.clone(), ())));
        Key::FIRST
    }
}

#[cfg(all(test, not(fiber_bridge_loom)))]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::super::WaitList;
    use super::*;

    struct Counted;

    impl Wake for Counted {
        fn wake(self: Arc<Self>) {}
    }

    /// What a list does in a random run of calls by two waiters. Nothing is delivered, so that the
    /// rescuer stays out of it.
    fn trace(mut list: WaitList, seed: u64) -> Vec<impl PartialEq + std::fmt::Debug> {
        let (mut random, mut keys, mut free) = (fastrand::Rng::with_seed(seed), [None; 2], 0);
        let wakers = [Arc::new(Counted), Arc::new(Counted)];
        let other = [Request::in_order(1), Request::barging(2), Request::PASSIVE];
        let requests = [Lone::<()>::REQUEST, other[seed as usize % 3]];
        let step = |_| {
            let (who, mut wakeups) = (usize::from(random.u8(..5) == 0), Wakeups::default());
            let (key, request) = (&mut keys[who], requests[who]);
            match random.u8(..5) {
                0 => {
                    free += 1;
                    list.dispatch(free, &mut wakeups);
                }
                1 => list.leave(key, free, &mut wakeups),
                _ if list.admits(*key, request, free, &mut wakeups) => {
                    free -= request.units;
                    list.leave(key, free, &mut wakeups);
                }
                _ => list.wait(key, request, &wakers[who].clone().into(), free, &mut wakeups),
            }
            drop(wakeups);
            let Totals { queued, promised, reserved, .. } = list.totals();
            (keys, [free, queued, promised, reserved], wakers.each_ref().map(Arc::strong_count))
        };
        (0..30).map(step).collect()
    }

    #[test]
    fn a_lone_waiter_is_treated_as_a_queue_would_treat_it() {
        for seed in 0..3000 {
            let mut with_queue = WaitList::new();
            with_queue.make_queue();
            assert_eq!(trace(WaitList::new(), seed), trace(with_queue, seed), "seed {seed}");
        }
    }
}
