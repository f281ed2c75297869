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

use crate::shim::Mutex;
use crate::shim::atomic::Ordering::{Relaxed, SeqCst};
use crate::shim::atomic::{AtomicUsize, fence};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    Nap,
    Sleep,
}

/// Where a job has been put.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// In the injector.
    Injected,
    /// In a worker's empty queue.
    Backlog,
}

pub(super) struct Idle {
    searching: AtomicUsize,
    napping: AtomicUsize,
    /// The length of `resting`.
    resting_count: AtomicUsize,
    resting: Mutex<Vec<(usize, Rest)>>,
}

impl Idle {
    pub(super) fn new() -> Idle {
        let [searching, napping, resting_count] = [0; 3].map(AtomicUsize::new);
        Idle { searching, napping, resting_count, resting: Mutex::new(Vec::new()) }
    }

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

    /// Called after a job was queued. It returns the worker that the caller must wake, if any.
    #[inline]
    #[must_use]
    pub(super) fn call(&self, need: Need) -> Option<usize> {
        fence(SeqCst);
        (self.is_unmet(need) && self.resting_count.load(Relaxed) > 0)
            .then(|| self.rouse_for(need))?
    }

    #[inline]
    fn is_unmet(&self, need: Need) -> bool {
        match need {
            Need::Injected => self.searching.load(SeqCst) == 0,
            Need::Backlog => self.searching.load(SeqCst) + self.napping.load(SeqCst) == 0,
        }
    }

    #[inline(never)]
    fn rouse_for(&self, need: Need) -> Option<usize> {
        let mut resting = self.resting.lock();
        // The last to rest has the warmest cache.
        let last = resting.len().checked_sub(1).filter(|_| self.is_unmet(need))?;
        Some(self.rouse(&mut resting, last))
    }

    /// Calls `f` if `count` workers are resting. None can start to run until it returns.
    pub(super) fn if_resting<R>(&self, count: usize, f: impl FnOnce() -> R) -> Option<R> {
        let resting = self.resting.lock();
        (resting.len() == count).then(f)
    }
}

/// Whether a worker has to be woken through the kernel.
pub(super) struct SleepFlag(AtomicUsize);

impl SleepFlag {
    pub(super) fn new() -> SleepFlag {
        SleepFlag(AtomicUsize::new(0))
    }

    /// Called by the worker before it sleeps. It must then look at its queue once more.
    pub(super) fn set(&self) {
        self.0.store(1, Relaxed);
        fence(SeqCst);
    }

    pub(super) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// Called after a job was queued for the worker, and says whether to wake it. Either it sees
    /// the job, or this sees the flag.
    #[must_use]
    pub(super) fn take(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) == 1 && self.0.swap(0, Relaxed) == 1
    }
}
