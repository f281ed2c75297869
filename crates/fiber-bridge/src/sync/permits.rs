//! `Mutex` and `Semaphore` share this state machine: a count of permits and a wait list.
//!
//! One word holds the count and two flags, so taking and giving back are one atomic operation each
//! while nobody waits. The list decides who goes next, and the flags say when it must be asked.
//!
//! 1. Flags change only under the list's lock, in [`Permits::dispatch`], which ends every change to
//!    the list.
//! 2. `dispatch` raises `WAKE` and reads the count in one atomic operation. So it sees the permits
//!    of a release, or that release sees `WAKE`.
//! 3. While `BARRED` is up, permits are taken only under the list's lock.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{Context, Poll};

use super::deadline::Deadline;
use super::fast_path::{cooperate, eagerly};
use crate::context::{self, WaitReason, block_on, budget};
use crate::shim::atomic::AtomicUsize;
use crate::wait_list::{Key, Monitor, Queue, Request, WaitList, Wakeups};

/// A release has to dispatch.
const WAKE: usize = 1;
/// A waiter comes before any newcomer.
const BARRED: usize = 2;
const FLAGS: usize = WAKE | BARRED;
const SHIFT: u32 = FLAGS.count_ones();

pub(super) struct Permits {
    state: AtomicUsize,
    waiters: Monitor<WaitList>,
    /// There is one permit, which newcomers may take ahead of those that wait.
    is_mutex: bool,
}

// None of the user's code runs while the state is being changed.
impl RefUnwindSafe for Permits {}
impl UnwindSafe for Permits {}

impl Permits {
    pub(super) const MAX: usize = usize::MAX >> 3;

    pub(super) const fn mutex() -> Self {
        Self::new(1, true)
    }

    pub(super) const fn semaphore(count: usize) -> Self {
        Self::new(count, false)
    }

    const fn new(count: usize, is_mutex: bool) -> Self {
        let waiters = Monitor::new(WaitList::new());
        Self { state: AtomicUsize::new(count << SHIFT), waiters, is_mutex }
    }

    /// How many permits nobody holds or has reserved.
    pub(super) fn available(&self) -> usize {
        let state = self.state.load(Relaxed);
        if state & BARRED == 0 {
            return state >> SHIFT;
        }
        self.with(|queue, _| (self.state.load(Relaxed) >> SHIFT) - queue.totals().reserved)
    }

    #[inline]
    pub(super) fn try_acquire(&self, count: usize) -> bool {
        cooperate();
        self.take(count)
    }

    /// Takes permits as a newcomer, and never lets other jobs run.
    #[inline]
    pub(super) fn take(&self, count: usize) -> bool {
        let take = |state: usize| {
            (state & BARRED == 0 && state >> SHIFT >= count).then(|| state - (count << SHIFT))
        };
        match self.state.fetch_update(Acquire, Relaxed, take) {
            Ok(_) => true,
            Err(state) => state >> SHIFT >= count && self.take_past_waiters(count),
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn acquire(&self, count: usize) {
        if eagerly(|| self.take(count).then_some(())).is_none() {
            block_on(self.acquire_async(count));
        }
    }

    pub(super) async fn acquire_by(&self, count: usize, deadline: Deadline) -> bool {
        deadline.limit(self.acquire_async(count)).await.is_some() || self.take(count)
    }

    #[inline]
    pub(super) fn acquire_async(&self, count: usize) -> Acquiring<'_> {
        Acquiring { permits: self, count, may_barge: self.is_mutex, key: None }
    }

    /// Lets those who wait for a mutex have it, and takes it back behind them. If this unwinds, the
    /// caller still has the permit.
    #[track_caller]
    pub(super) fn bump(&self) {
        cooperate();
        if self.with(|queue, _| queue.len() > 0) {
            context::claim_carrier();
            self.release(1);
            context::block_on_uninterrupted(Acquiring {
                permits: self,
                count: 1,
                may_barge: false,
                key: None,
            });
        }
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
        self.with(|_, _| ());
    }

    #[cold]
    fn take_past_waiters(&self, count: usize) -> bool {
        let request = request(count, self.is_mutex);
        self.with(|queue, wakeups| self.take_if_admitted(queue, None, request, wakeups))
    }

    fn take_if_admitted(
        &self,
        queue: &mut Queue<()>,
        key: Option<Key>,
        request: Request,
        wakeups: &mut Wakeups,
    ) -> bool {
        let count = request.units;
        if count == 0 {
            return true;
        }
        if key.is_none() && queue.bars_newcomers() {
            // A release may be on its way to this lock, with permits that are due to a waiter.
            self.dispatch(queue, wakeups);
        }
        let take = |state: usize| {
            queue.admits(key, request, state >> SHIFT).then(|| state - (count << SHIFT))
        };
        self.state.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    #[inline]
    fn with<R>(&self, change: impl FnOnce(&mut Queue<()>, &mut Wakeups) -> R) -> R {
        self.waiters.with(|waiters, wakeups| {
            waiters.with(wakeups, |queue, wakeups| {
                let result = change(queue, wakeups);
                self.dispatch(queue, wakeups);
                result
            })
        })
    }

    /// Serves the queue as far as the permits go, and leaves flags that describe it.
    fn dispatch(&self, queue: &mut Queue<()>, wakeups: &mut Wakeups) {
        let flags = self.flags(queue);
        queue.dispatch(self.set_flags(flags), |()| true, wakeups);
        if self.flags(queue) != flags {
            self.set_flags(self.flags(queue));
        }
    }

    fn flags(&self, queue: &Queue<()>) -> usize {
        let totals = queue.totals();
        // A mutex has nothing to offer a second waiter until the first has tried.
        let wake = totals.queued > 0 && !(self.is_mutex && totals.promised > 0);
        (usize::from(wake) * WAKE) | (usize::from(queue.bars_newcomers()) * BARRED)
    }

    /// Replaces the flags, and returns the count at that moment.
    fn set_flags(&self, flags: usize) -> usize {
        let set = |state| (state & FLAGS != flags).then_some(state & !FLAGS | flags);
        let (Ok(state) | Err(state)) = self.state.fetch_update(AcqRel, Acquire, set);
        state >> SHIFT
    }
}

fn request(count: usize, may_barge: bool) -> Request {
    if may_barge { Request::barging(count) } else { Request::in_order(count) }
}

/// A wait for permits. It takes them in the poll that ends it.
pub(super) struct Acquiring<'a> {
    permits: &'a Permits,
    count: usize,
    may_barge: bool,
    key: Option<Key>,
}

impl Future for Acquiring<'_> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { permits, count, may_barge, ref mut key } = *self;
        budget::operate(cx, WaitReason::Lock, |waker| {
            // The fast path of a mutex barges, and that of a semaphore does not.
            if key.is_none() && may_barge == permits.is_mutex && permits.take(count) {
                return Poll::Ready(());
            }
            let request = request(count, may_barge);
            permits.with(|queue, wakeups| {
                if !permits.take_if_admitted(queue, *key, request, wakeups) {
                    queue.wait(key, request, waker, || (), wakeups);
                    return Poll::Pending;
                }
                if let Some(key) = key.take() {
                    queue.remove(key, wakeups);
                }
                Poll::Ready(())
            })
        })
    }
}

impl Drop for Acquiring<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.key.take() {
            self.permits.with(|queue, wakeups| queue.remove(key, wakeups));
        }
    }
}
