//! A worker's jobs that another may steal: async tasks, and fibers that have not started.
//!
//! Jobs run in the order in which they came, with one exception. When a new job spawns others and
//! then waits to join one, those go ahead. A tree of jobs is then walked depth first, and holds as
//! many stacks as it is deep, not as it is wide.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::shared::bump;
use crate::context::{Job, Runnable};
use crate::shim::Mutex;

/// Entries that an empty queue keeps room for.
const KEPT_CAPACITY: usize = 4096;

#[derive(Default)]
pub(super) struct Queue {
    lanes: Mutex<Lanes>,
    len: AtomicUsize,
    /// How often it has run empty. A thief takes only from a queue that has stayed behind.
    drains: AtomicU64,
}

#[derive(Default)]
pub(super) struct Lanes {
    arrivals: VecDeque<Runnable>,
    /// Jobs whose spawner is waiting for them. The next one is last.
    awaited: Vec<Runnable>,
    /// The lanes take turns, so that neither can starve the other.
    arrivals_turn: bool,
}

impl Lanes {
    fn len(&self) -> usize {
        self.arrivals.len() + self.awaited.len()
    }

    pub(super) fn into_jobs(self) -> impl Iterator<Item = Runnable> {
        self.awaited.into_iter().rev().chain(self.arrivals)
    }
}

impl Queue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn drains(&self) -> u64 {
        self.drains.load(Relaxed)
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut Lanes) -> R) -> R {
        let mut lanes = self.lanes.lock();
        let result = change(&mut lanes);
        self.len.store(lanes.len(), Relaxed);
        result
    }

    /// Adds a job, and says whether the queue was empty.
    #[inline]
    #[must_use]
    pub(super) fn push(&self, job: Runnable) -> bool {
        self.change(|lanes| {
            lanes.arrivals.push_back(job);
            lanes.len() == 1
        })
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Runnable> {
        if self.len() == 0 {
            return None;
        }
        self.change(|lanes| {
            lanes.arrivals_turn = !lanes.arrivals_turn;
            let job = if lanes.arrivals_turn && !lanes.arrivals.is_empty() {
                lanes.arrivals.pop_front()
            } else {
                lanes.awaited.pop().or_else(|| lanes.arrivals.pop_front())
            };
            if lanes.len() == 0 {
                bump(&self.drains);
                if lanes.arrivals.capacity() + lanes.awaited.capacity() > 2 * KEPT_CAPACITY {
                    lanes.arrivals.shrink_to(KEPT_CAPACITY / 2);
                    lanes.awaited.shrink_to(KEPT_CAPACITY / 2);
                }
            }
            job
        })
    }

    /// Moves the last `count` arrivals ahead of everything else, in their order.
    pub(super) fn promote(&self, count: usize) {
        self.change(|Lanes { arrivals, awaited, .. }| {
            awaited.extend(arrivals.drain(arrivals.len().saturating_sub(count)..).rev());
        });
    }

    /// Takes the half of the jobs that this worker would reach last.
    pub(super) fn steal_half(&self) -> Lanes {
        self.change(|Lanes { arrivals, awaited, .. }| Lanes {
            arrivals: arrivals.split_off(arrivals.len() / 2),
            awaited: awaited.drain(..awaited.len().div_ceil(2)).collect(),
            arrivals_turn: false,
        })
    }

    pub(super) fn take_all(&self) -> Lanes {
        self.change(std::mem::take)
    }

    /// Adds another queue's jobs behind this one's, and says how many they were.
    pub(super) fn append(&self, mut stolen: Lanes) -> usize {
        let count = stolen.len();
        self.change(|lanes| {
            lanes.arrivals.append(&mut stolen.arrivals);
            lanes.awaited.splice(..0, stolen.awaited);
        });
        count
    }

    pub(super) fn jobs(&self) -> Vec<Job> {
        let lanes = self.lanes.lock();
        lanes.awaited.iter().chain(&lanes.arrivals).map(|job| Job::clone(job)).collect()
    }
}
