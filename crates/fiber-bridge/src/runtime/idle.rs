//! Which workers have nothing to do, and when to wake one.
//!
//! An idle worker is *searching* (awake), *napping* (asleep for under a millisecond, and keeping an
//! eye on the others' queues) or *asleep*. Two things are kept true whenever any worker is idle:
//!
//! - If the injector has a job, one of them is searching.
//! - If a busy worker's queue has a job, one of them is searching or napping.
//!
//! Whoever queues a job checks the counts after doing so. Whoever stops searching checks the queues
//! after changing the counts. With a fence on each side, one of the two sees the other.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};

use parking_lot::Mutex;

use super::shared::Shared;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    Nap,
    Sleep,
}

#[derive(Default)]
pub(super) struct Idle {
    searching: AtomicUsize,
    napping: AtomicUsize,
    /// The length of `resting`.
    resting_count: AtomicUsize,
    resting: Mutex<Vec<(usize, Rest)>>,
}

impl Idle {
    pub(super) fn start_search(&self) {
        self.searching.fetch_add(1, SeqCst);
    }

    /// The caller must then look at the queues, and call for another worker if need be.
    pub(super) fn end_search(&self) {
        self.searching.fetch_sub(1, SeqCst);
        fence(SeqCst);
    }

    /// Turns a searching worker into a resting one. It must then look at the queues once more.
    pub(super) fn start_rest(&self, index: usize, rest: Rest) {
        let mut resting = self.resting.lock();
        resting.push((index, rest));
        self.resting_count.store(resting.len(), SeqCst);
        if rest == Rest::Nap {
            self.napping.fetch_add(1, SeqCst);
        }
        self.end_search();
    }

    /// Turns a resting worker into a searching one, unless whoever woke it has done so.
    pub(super) fn end_rest(&self, index: usize) {
        let mut resting = self.resting.lock();
        if let Some(position) = resting.iter().position(|entry| entry.0 == index) {
            self.rouse(&mut resting, position);
        }
    }

    fn rouse(&self, resting: &mut Vec<(usize, Rest)>, position: usize) -> usize {
        let (index, rest) = resting.remove(position);
        self.start_search();
        self.resting_count.store(resting.len(), SeqCst);
        if rest == Rest::Nap {
            self.napping.fetch_sub(1, SeqCst);
        }
        index
    }

    /// Whether some worker will look at the others' queues soon.
    fn has_lookout(&self) -> bool {
        self.searching.load(SeqCst) + self.napping.load(SeqCst) > 0
    }

    /// Called after a job was put in the injector.
    pub(super) fn call_for_injected(&self, shared: &Shared) {
        self.call(shared, || self.searching.load(SeqCst) == 0);
    }

    /// Called after a job was put in a worker's empty queue.
    #[inline]
    pub(super) fn call_for_backlog(&self, shared: &Shared) {
        if shared.workers.len() > 1 {
            self.call(shared, || !self.has_lookout());
        }
    }

    fn call(&self, shared: &Shared, needed: impl Fn() -> bool) {
        fence(SeqCst);
        if !needed() || self.resting_count.load(Relaxed) == 0 {
            return;
        }
        let mut resting = self.resting.lock();
        // The last to rest has the warmest cache.
        if let Some(last) = resting.len().checked_sub(1).filter(|_| needed()) {
            let index = self.rouse(&mut resting, last);
            drop(resting);
            shared.workers[index].wake();
        }
    }

    /// Calls `f` if `count` workers are resting. None can start to run until it returns.
    pub(super) fn if_resting<R>(&self, count: usize, f: impl FnOnce() -> R) -> Option<R> {
        let resting = self.resting.lock();
        (resting.len() == count).then(f)
    }
}
