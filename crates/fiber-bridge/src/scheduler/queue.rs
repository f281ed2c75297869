//! A worker's jobs that are ready.
//!
//! They stand in one *line*, first in, first out, with two exceptions:
//!
//! - When a job spawns others and then waits to join one, those become a *family*, which runs next
//!   and depth first. A tree of jobs then holds as many carriers as it is deep, not as it is wide.
//!   After a slice of turns, the whole family goes to the back of the line as one entry.
//! - Jobs that have woken from a sleep are *due*, and get every other turn. So a long line does
//!   not make timers late, and timers cannot stop the line.

use std::collections::VecDeque;
use std::mem;

use super::tuning::{FAMILY_SLICE, KEPT_CAPACITY};
use crate::shim::Mutex;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;

/// What a queue needs to know of a job.
pub(super) trait Queued {
    /// Whether no other worker may take it.
    fn is_bound(&self) -> bool;
    fn is_due(&self) -> bool;
    /// Its turn is next.
    fn prefetch(&self) {}
}

pub(super) struct Queue<T> {
    lanes: Mutex<Lanes<T>>,
    len: AtomicUsize,
    /// How many are not bound.
    stealable: AtomicUsize,
    /// How often it has run out of those. A thief takes only from a queue that has stayed behind.
    drains: AtomicUsize,
}

enum Entry<T> {
    Job(T),
    Bound(T),
    /// The next to run is last. It is never empty.
    #[expect(clippy::box_collection, reason = "it keeps an entry to two words")]
    Family(Box<Vec<T>>),
}

struct Lanes<T> {
    line: VecDeque<Entry<T>>,
    due: VecDeque<T>,
    due_is_next: bool,
    /// The family that is running, and the turns that it has left.
    family: Vec<T>,
    slice: usize,
    len: usize,
    bound: usize,
}

/// Jobs on their way from one queue to another.
pub(super) struct Stolen<T> {
    entries: VecDeque<Entry<T>>,
    len: usize,
}

impl<T: Queued> Lanes<T> {
    #[inline]
    fn push(&mut self, job: T) {
        self.len += 1;
        if job.is_bound() {
            self.bound += 1;
            self.line.push_back(Entry::Bound(job));
        } else if job.is_due() {
            self.due.push_back(job);
        } else {
            self.line.push_back(Entry::Job(job));
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        if !self.due.is_empty() {
            self.due_is_next = !self.due_is_next;
            if self.due_is_next || self.due.len() > self.len {
                return self
                    .due
                    .pop_front()
                    .inspect(|_| self.due.front().into_iter().for_each(T::prefetch));
            }
        }
        if self.slice == 0 && !self.family.is_empty() {
            self.end_slice();
        }
        if self.family.is_empty() {
            self.slice = FAMILY_SLICE;
            let entry = self.line.pop_front();
            if let Some(Entry::Job(next)) = self.line.front() {
                next.prefetch();
            }
            match entry.expect("a job is in some lane") {
                Entry::Job(job) => return Some(job),
                Entry::Bound(job) => {
                    self.bound -= 1;
                    return Some(job);
                }
                Entry::Family(members) => {
                    (self.slice, self.family) = (FAMILY_SLICE.max(members.len()), *members)
                }
            }
        }
        self.slice -= 1;
        self.family.pop()
    }

    #[cold]
    fn end_slice(&mut self) {
        self.line.push_back(Entry::Family(Box::new(mem::take(&mut self.family))));
    }
}

impl<T: Queued> Queue<T> {
    pub(super) fn new() -> Self {
        let (line, due, family) = Default::default();
        let lanes = Lanes { line, due, due_is_next: false, family, slice: 0, len: 0, bound: 0 };
        let [len, stealable, drains] = [0; 3].map(AtomicUsize::new);
        Queue { lanes: Mutex::new(lanes), len, stealable, drains }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline]
    pub(super) fn stealable(&self) -> usize {
        self.stealable.load(Relaxed)
    }

    pub(super) fn drains(&self) -> usize {
        self.drains.load(Relaxed)
    }

    /// Makes a change, and says whether that brought the first job which a thief could take.
    #[inline(always)]
    fn change<R>(&self, change: impl FnOnce(&mut Lanes<T>) -> R) -> (R, bool) {
        let mut lanes = self.lanes.lock();
        let before = lanes.len - lanes.bound;
        let result = change(&mut lanes);
        let after = lanes.len - lanes.bound;
        self.len.store(lanes.len, Relaxed);
        self.stealable.store(after, Relaxed);
        if before > 0 && after == 0 {
            self.drains.store(self.drains().wrapping_add(1), Relaxed);
        }
        (result, before == 0 && after > 0)
    }

    /// Adds a job, and says whether it is the first that a thief could take.
    #[inline]
    #[must_use]
    pub(super) fn push(&self, job: T) -> bool {
        self.change(|lanes| lanes.push(job)).1
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<T> {
        (self.len() > 0).then(|| self.change(Lanes::pop).0)?
    }

    /// [`push`](Self::push) and then [`pop`](Self::pop).
    #[inline]
    pub(super) fn exchange(&self, job: T) -> (Option<T>, bool) {
        if self.len() == 0 {
            return (Some(job), false);
        }
        self.change(|lanes| {
            lanes.push(job);
            lanes.pop()
        })
    }

    /// Moves the last `count` jobs of the line into the running family, in their order.
    pub(super) fn adopt(&self, count: usize) {
        let lanes = &mut *self.lanes.lock();
        for _ in 0..count {
            match lanes.line.pop_back() {
                Some(Entry::Job(job)) => lanes.family.push(job),
                other => return lanes.line.extend(other),
            }
        }
    }

    /// Takes up to `most` of the jobs that this worker would reach last, and at most half.
    pub(super) fn steal(&self, most: usize) -> Stolen<T> {
        let steal = |lanes: &mut Lanes<T>| {
            let len = most.min((lanes.len - lanes.bound).div_ceil(2));
            let (mut entries, mut passed, mut left) = (VecDeque::new(), Vec::new(), len);
            while left > 0 {
                match lanes.line.pop_back().or_else(|| lanes.due.pop_back().map(Entry::Job)) {
                    Some(bound @ Entry::Bound(_)) => passed.push(bound),
                    Some(job @ Entry::Job(_)) => {
                        entries.push_front(job);
                        left -= 1;
                    }
                    Some(Entry::Family(mut members)) => {
                        entries.push_front(split_family(&mut members, &mut left));
                        passed.extend((!members.is_empty()).then_some(Entry::Family(members)));
                    }
                    None => entries.push_front(split_family(&mut lanes.family, &mut left)),
                }
            }
            lanes.line.extend(passed.into_iter().rev());
            lanes.len -= len;
            Stolen { entries, len }
        };
        self.change(steal).0
    }

    /// Adds stolen jobs behind this queue's own, and says how many they were.
    pub(super) fn append(&self, mut stolen: Stolen<T>) -> usize {
        self.change(|lanes| {
            lanes.line.append(&mut stolen.entries);
            lanes.len += stolen.len;
        });
        stolen.len
    }

    /// Makes the caller see every job that has been pushed, and every later pusher see what the
    /// caller has done so far.
    pub(super) fn synchronize(&self) {
        drop(self.lanes.lock());
    }

    /// Gives back what a burst has left.
    pub(super) fn shrink(&self) {
        let mut lanes = self.lanes.lock();
        lanes.line.shrink_to(KEPT_CAPACITY);
        lanes.due.shrink_to(KEPT_CAPACITY);
        lanes.family.shrink_to(KEPT_CAPACITY);
    }

    pub(super) fn map<R>(&self, f: impl FnMut(&T) -> R) -> Vec<R> {
        let lanes = self.lanes.lock();
        let line = lanes.line.iter().flat_map(|entry| match entry {
            Entry::Job(job) | Entry::Bound(job) => std::slice::from_ref(job),
            Entry::Family(members) => members,
        });
        lanes.due.iter().chain(&lanes.family).chain(line).map(f).collect()
    }
}

/// Takes up to `left` of the oldest members, which stand for the largest parts of a tree.
fn split_family<T>(members: &mut Vec<T>, left: &mut usize) -> Entry<T> {
    let count = members.len().min(*left);
    *left -= count;
    Entry::Family(Box::new(members.drain(..count).collect()))
}

#[cfg(all(test, not(fiber_bridge_loom)))]
mod tests {
    use super::*;

    impl Queued for u32 {
        fn is_bound(&self) -> bool {
            self % 7 == 1
        }

        fn is_due(&self) -> bool {
            self % 5 == 1
        }
    }

    #[test]
    fn every_job_comes_out_once_and_a_bound_one_where_it_went_in() {
        let (queues, mut random) = ([Queue::new(), Queue::new()], fastrand::Rng::with_seed(7));
        let (mut homes, mut popped) = (Vec::new(), Vec::new());
        for _ in 0..200_000 {
            let here = random.usize(..2);
            match random.u8(..10) {
                0..=4 => {
                    let _ = queues[here].push(homes.len() as u32);
                    homes.push(here);
                }
                5 => queues[here].adopt(random.usize(..200)),
                6 => _ = queues[here].append(queues[1 - here].steal(random.usize(..300))),
                _ => popped.extend(queues[here].pop().map(|job| (job, here))),
            }
        }
        for (here, queue) in queues.iter().enumerate() {
            assert_eq!(queue.map(|_| ()).len(), queue.len());
            popped.extend(std::iter::from_fn(|| queue.pop()).map(|job| (job, here)));
        }
        popped.sort_unstable();
        assert!(popped.iter().map(|(job, _)| *job).eq(0..homes.len() as u32));
        assert!(popped.iter().all(|&(job, here)| !job.is_bound() || homes[job as usize] == here));
    }

    #[test]
    fn a_family_that_keeps_growing_gives_way_after_its_slice() {
        let queue = Queue::new();
        let _ = (queue.push(0), queue.push(100));
        let mut turns = 0;
        while queue.pop() != Some(100) {
            let _ = (queue.push(10), queue.push(20));
            queue.adopt(2);
            turns += 1;
        }
        assert_eq!(turns, 1 + FAMILY_SLICE);
    }
}
