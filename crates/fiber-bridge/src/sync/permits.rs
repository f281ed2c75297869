//! The state machine behind `Mutex`, `RwLock` and `Semaphore`: a count of permits and a queue.
//!
//! One word holds the count and three flags, so taking and giving back are one atomic operation
//! each while nobody waits. The rules:
//!
//! 1. Flags change only under the queue's lock, in [`Permits::dispatch`], which ends every change
//!    to the queue.
//! 2. `dispatch` raises `WAKE` and reads the count in one atomic operation. So it sees the permits
//!    of a release, or that release sees `WAKE`.
//! 3. Only the first waiter is served. One that [barges](Manner::Barging) is woken to compete with
//!    newcomers; nobody else is woken until it has tried. Any other is handed its permits.
//! 4. After [`PATIENCE`] lost races a barging waiter is handed its permits too, and `HANDOFF`
//!    keeps newcomers away from them. So nobody starves.

use std::pin::Pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{Context, Poll, ready};

use super::blocking::{Deadline, eagerly};
use super::monitor::{Monitor, Wakeups};
use super::wait_list::{Key, PATIENCE, WaitList};
use crate::context::{WaitReason, block_on, budget, note};
use crate::shim::atomic::AtomicUsize;

/// Somebody waits.
const QUEUED: usize = 1;
/// The first waiter sleeps, so a release has to dispatch.
const WAKE: usize = 2;
/// Free permits are reserved for the first waiter.
const HANDOFF: usize = 4;
const FLAGS: usize = QUEUED | WAKE | HANDOFF;
const SHIFT: u32 = FLAGS.count_ones();

/// How a request treats those that wait already.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Manner {
    /// Overtakes them, so that a lock does not stand idle while its next owner wakes up.
    Barging,
    /// Queues behind them, so that small requests do not starve a large one.
    InTurn,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) count: usize,
    pub(super) manner: Manner,
}

pub(super) struct Permits {
    state: AtomicUsize,
    queue: Monitor<Queue>,
}

struct Queue {
    waiters: WaitList<Waiter>,
    /// A waiter has been woken to compete, and has not tried yet.
    competing: bool,
}

struct Waiter {
    count: usize,
    /// Races it may still lose. At zero, being notified means that it has its permits.
    patience: u8,
}

impl Permits {
    pub(super) const MAX: usize = usize::MAX >> SHIFT;

    pub(super) const fn new(count: usize) -> Self {
        Self {
            state: AtomicUsize::new(count << SHIFT),
            queue: Monitor::new(Queue { waiters: WaitList::new(), competing: false }),
        }
    }

    #[inline]
    pub(super) fn available(&self) -> usize {
        self.state.load(Relaxed) >> SHIFT
    }

    #[inline]
    pub(super) fn try_acquire(&self, request: Request) -> bool {
        let barred_by = match request.manner {
            Manner::Barging => HANDOFF,
            Manner::InTurn => QUEUED,
        };
        self.take(request.count, barred_by)
    }

    #[inline]
    pub(super) fn acquire(&self, request: Request) {
        if eagerly(|| self.try_acquire(request).then_some(())).is_none() {
            block_on(self.acquire_async(request));
        }
    }

    pub(super) async fn acquire_by(&self, request: Request, deadline: Deadline) -> bool {
        deadline.limit(self.acquire_async(request)).await.is_some() || self.try_acquire(request)
    }

    #[inline]
    pub(super) fn acquire_async(&self, request: Request) -> Acquiring<'_> {
        Acquiring { permits: self, request, key: None }
    }

    /// Adds `count` permits. The caller sees to it that there are never more than [`Self::MAX`].
    #[inline]
    pub(super) fn release(&self, count: usize) {
        if self.state.fetch_add(count << SHIFT, Release) & WAKE != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        self.queue.with(|queue, wakeups| self.dispatch(queue, wakeups));
    }

    #[inline]
    fn take(&self, count: usize, barred_by: usize) -> bool {
        let take = |state: usize| {
            (state & barred_by == 0 && state >> SHIFT >= count).then(|| state - (count << SHIFT))
        };
        self.state.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    /// Replaces the flags, and returns the count at that moment.
    fn set_flags(&self, flags: usize) -> usize {
        let set = |state| Some(state & !FLAGS | flags);
        let (Ok(state) | Err(state)) = self.state.fetch_update(AcqRel, Relaxed, set);
        state >> SHIFT
    }

    /// Serves the queue as far as the permits go, and leaves flags that describe it.
    fn dispatch(&self, queue: &mut Queue, wakeups: &mut Wakeups) {
        while !queue.competing {
            let Some(&mut Waiter { count, patience }) = queue.waiters.find(|_| true) else {
                self.set_flags(0);
                return;
            };
            if patience == 0 {
                self.set_flags(QUEUED | WAKE | HANDOFF);
                if !self.take(count, 0) {
                    return;
                }
            } else if self.set_flags(QUEUED | WAKE) >= count {
                queue.competing = true;
            } else {
                return;
            }
            queue.waiters.notify_first(wakeups, |_| true);
        }
        self.set_flags(QUEUED);
    }
}

/// A wait for permits. Dropped, it gives back what it was handed and passes its turn on.
pub(super) struct Acquiring<'a> {
    permits: &'a Permits,
    request: Request,
    key: Option<Key>,
}

impl Acquiring<'_> {
    /// Acts on a notification, if there is one. Returns whether the permits are ours.
    fn claim(&mut self, queue: &mut Queue, wakeups: &mut Wakeups) -> bool {
        let Some(key) = self.key.take_if(|key| queue.waiters.is_notified(key)) else {
            return false;
        };
        let waiter = queue.waiters.get(&key);
        if waiter.patience > 0 {
            queue.competing = false;
            if !self.permits.take(waiter.count, 0) {
                waiter.patience -= 1;
                self.key = Some(key);
                return false;
            }
        }
        queue.waiters.remove(key, wakeups);
        true
    }
}

impl Future for Acquiring<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (permits, request) = (self.permits, self.request);
        ready!(budget::spend(cx));
        if self.key.is_none() && permits.try_acquire(request) {
            return Poll::Ready(());
        }
        let acquired = permits.queue.with(|queue, wakeups| {
            let acquired = self.claim(queue, wakeups);
            if !acquired {
                let waiter = || Waiter {
                    count: request.count,
                    patience: match request.manner {
                        Manner::Barging => PATIENCE,
                        Manner::InTurn => 0,
                    },
                };
                queue.waiters.wait(&mut self.key, cx.waker(), wakeups, waiter);
            }
            permits.dispatch(queue, wakeups);
            acquired
        });
        if acquired {
            return Poll::Ready(());
        }
        note(WaitReason::Lock);
        Poll::Pending
    }
}

impl Drop for Acquiring<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(key) = self.key.take() else { return };
        self.permits.queue.with(|queue, wakeups| {
            match queue.waiters.remove(key, wakeups) {
                (Waiter { count, patience: 0 }, true) => {
                    self.permits.state.fetch_add(count << SHIFT, Release);
                }
                (_, true) => queue.competing = false,
                (_, false) => {}
            }
            self.permits.dispatch(queue, wakeups);
        });
    }
}
