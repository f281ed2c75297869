//! A worker's jobs that are ready: `lanes` behind a lock, and counts that others read without it.
//!
//! A job may use a queue only in a [critical section](crate::sys::critical), as it does its worker.

mod family;
mod lanes;
mod lookahead;

use std::hint::cold_path;

pub(super) use self::lanes::Queued;
use self::lanes::{Lanes, Stolen};
pub(super) use self::lookahead::Prefetch;
use crate::shim::InnerMutex;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;

pub(super) struct Queue<T> {
    lanes: InnerMutex<Lanes<T>>,
    /// How many jobs another worker may take, and how many it may not.
    stealable: Count,
    bound: Count,
    /// How often it has run out of the former. A thief takes only from a queue that has stayed behind.
    drains: Count,
    taken: Count,
}

/// A number that is changed only under the lock, and wraps around.
struct Count(AtomicUsize);

impl Count {
    #[inline(always)]
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Returns what it has come to.
    #[inline(always)]
    fn add(&self, change: isize) -> usize {
        let sum = self.get().wrapping_add_signed(change);
        self.0.store(sum, Relaxed);
        sum
    }
}

impl<T: Queued> Queue<T> {
    pub(super) fn new() -> Self {
        let [stealable, bound, drains, taken] = [0; 4].map(AtomicUsize::new).map(Count);
        Queue { lanes: InnerMutex::new(Lanes::new()), stealable, bound, drains, taken }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.stealable.get() + self.bound.get()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.stealable.get() | self.bound.get() == 0
    }

    #[inline]
    pub(super) fn stealable(&self) -> usize {
        self.stealable.get()
    }

    pub(super) fn drains(&self) -> usize {
        self.drains.get()
    }

    /// How many jobs have left it. The count wraps around.
    pub(super) fn taken(&self) -> usize {
        self.taken.get()
    }

    /// Adds a job, and says whether it is the first that a thief could take.
    #[inline(always)]
    #[must_use]
    pub(super) fn push(&self, job: T) -> bool {
        let (mut lanes, is_bound) = (self.lanes.lock(), job.is_bound());
        lanes.push(job);
        self.count_in(is_bound)
    }

    /// Says whether that is the first job which a thief could take.
    #[inline(always)]
    fn count_in(&self, is_bound: bool) -> bool {
        if is_bound {
            self.bound.add(1);
        }
        !is_bound && self.stealable.add(1) == 1
    }

    #[inline(always)]
    fn count_out(&self, is_bound: bool) {
        if is_bound {
            self.bound.add(-1);
        } else if self.stealable.add(-1) == 0 {
            self.drains.add(1);
        }
    }

    /// [`push`](Self::push) for a job that the running one has spawned, and may join. It must not be
    /// bound, and must have normal priority.
    #[inline(always)]
    #[must_use]
    pub(super) fn push_child(&self, job: T) -> bool {
        let mut lanes = self.lanes.lock();
        lanes.push_child(job);
        self.stealable.add(1) == 1
    }

    /// Ends a turn, and takes the job that has the next.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<T> {
        let mut lanes = self.lanes.lock();
        if self.is_empty() {
            cold_path();
            return None;
        }
        lanes.end_turn();
        let job = lanes.pop(|| self.len());
        self.taken.add(1);
        self.count_out(job.is_bound());
        Some(job)
    }

    /// [`pop`](Self::pop) after a turn whose job wants another. Also says whether that has brought the
    /// first job which a thief could take.
    #[inline(always)]
    pub(super) fn exchange(&self, job: T) -> (T, bool) {
        let (mut lanes, is_bound) = (self.lanes.lock(), job.is_bound());
        lanes.end_turn();
        lanes.push(job);
        let next = lanes.pop(|| self.len() + 1);
        self.taken.add(1);
        if is_bound == next.is_bound() {
            return (next, false);
        }
        // In this order, or the queue would look empty for a moment.
        let is_first = self.count_in(is_bound);
        self.count_out(next.is_bound());
        (next, is_first)
    }

    /// Has the children of the job whose turn is ending run next.
    pub(super) fn adopt(&self) {
        self.lanes.lock().adopt();
    }

    /// Takes up to `most` of the jobs that this worker would reach last, and at most half.
    pub(super) fn steal(&self, most: usize) -> Stolen<T> {
        let mut lanes = self.lanes.lock();
        let len = most.min(self.stealable().div_ceil(2));
        self.taken.add(len as isize);
        if len > 0 && self.stealable.add(-(len as isize)) == 0 {
            self.drains.add(1);
        }
        lanes.steal(len)
    }

    /// Adds stolen jobs behind this queue's own, and says how many they were.
    pub(super) fn append(&self, stolen: Stolen<T>) -> usize {
        let (mut lanes, len) = (self.lanes.lock(), stolen.len);
        lanes.append(stolen);
        self.stealable.add(len as isize);
        len
    }

    /// Makes the caller see every job that has been pushed, and every later pusher see what the
    /// caller has done so far.
    pub(super) fn synchronize(&self) {
        drop(self.lanes.lock());
    }

    /// Gives back what a burst has left.
    pub(super) fn shrink(&self) {
        self.lanes.lock().shrink();
    }

    pub(super) fn map<R>(&self, f: impl FnMut(&T) -> R) -> Vec<R> {
        self.lanes.lock().iter().map(f).collect()
    }
}

#[cfg(all(test, not(fiber_bridge_loom)))]
mod tests {
    use super::*;
    use crate::job::Priority;
    use crate::scheduler::tuning::{FAMILY_SLICE, PRIORITY_FACTOR};

    impl Prefetch for u32 {}

    impl Queued for u32 {
        fn is_bound(&self) -> bool {
            self % 7 == 1
        }

        fn is_due(&self) -> bool {
            self % 5 == 1
        }

        fn birth(&self) -> u64 {
            (*self).into()
        }

        fn priority(&self) -> Priority {
            match self % 13 {
                1 => Priority::High,
                2 => Priority::Low,
                _ => Priority::Normal,
            }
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
                    let job = homes.len() as u32;
                    let is_child = job.is_multiple_of(2) && !job.is_bound();
                    let _ = if is_child {
                        queues[here].push_child(job)
                    } else {
                        queues[here].push(job)
                    };
                    homes.push(here);
                }
                5 => queues[here].adopt(),
                6 => _ = queues[here].append(queues[1 - here].steal(random.usize(..300))),
                7 => {
                    popped.push((queues[here].exchange(homes.len() as u32).0, here));
                    homes.push(here);
                }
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

    const HIGH: u32 = 14;

    /// A job that is neither bound nor due, and has normal priority.
    const fn plain(number: u32) -> u32 {
        number * 5 * 7 * 13
    }

    fn queue_of(jobs: impl IntoIterator<Item = u32>) -> Queue<u32> {
        let queue = Queue::new();
        jobs.into_iter().for_each(|job| _ = queue.push(job));
        queue
    }

    fn spawn_and_join(queue: &Queue<u32>, children: impl IntoIterator<Item = u32>) {
        children.into_iter().for_each(|child| _ = queue.push_child(plain(child)));
        queue.adopt();
    }

    fn rest_of(queue: Queue<u32>) -> Vec<u32> {
        std::iter::from_fn(|| queue.pop()).map(|job| job / plain(1)).collect()
    }

    #[test]
    fn an_exchange_tells_thieves_only_of_a_change_in_what_they_could_take() {
        const BOUND: u32 = 8;
        let exchange = |waiting, job| {
            let queue = queue_of([waiting]);
            let (next, is_first) = queue.exchange(job);
            assert_eq!((next, queue.len(), queue.taken()), (waiting, 1, 1));
            (queue.stealable(), is_first, queue.drains())
        };
        assert_eq!(exchange(plain(1), plain(2)), (1, false, 0));
        assert_eq!(exchange(BOUND, BOUND), (0, false, 0));
        assert_eq!(exchange(BOUND, plain(1)), (1, true, 0));
        assert_eq!(exchange(plain(1), BOUND), (0, false, 1));
    }

    #[test]
    fn a_family_that_keeps_growing_gives_way_after_its_slice() {
        let (queue, mut turns) = (queue_of([0, 1].map(plain)), 0);
        while queue.pop() != Some(plain(1)) {
            spawn_and_join(&queue, [2, 3]);
            turns += 1;
        }
        assert_eq!(turns, 1 + FAMILY_SLICE);
    }

    #[test]
    fn only_the_children_of_this_turn_are_adopted() {
        let queue = queue_of([0, 1].map(plain));
        let _ = (queue.push_child(plain(2)), queue.pop());
        let _ = (queue.push_child(plain(3)), queue.steal(1));
        let _ = (queue.push_child(plain(4)), queue.push(plain(5)));
        spawn_and_join(&queue, [6]);
        assert_eq!(rest_of(queue), [4, 6, 1, 2, 5]);
    }

    #[test]
    fn a_job_that_is_due_puts_no_children_above_the_running_family() {
        const DUE: u32 = 6;
        let queue = queue_of([plain(0)]);
        queue.pop();
        spawn_and_join(&queue, [1, 2]);
        assert_eq!((queue.push(DUE), queue.pop()).1, Some(DUE));
        spawn_and_join(&queue, [3]);
        assert_eq!(rest_of(queue), [1, 2, 3]);
    }

    #[test]
    fn a_burst_of_high_priority_leaves_no_credit() {
        let queue = queue_of([HIGH; 100].into_iter().chain([plain(1)]));
        assert_eq!(std::iter::from_fn(|| queue.pop()).count(), 101);
        let _ = queue.push(plain(1));
        let turns = (0..1000).take_while(|_| queue.exchange(HIGH).0 == HIGH).count();
        assert!(turns <= PRIORITY_FACTOR.into(), "{turns}");
    }

    #[test]
    fn a_job_of_high_priority_that_comes_now_and_then_is_always_next() {
        let queue = queue_of((0..100).map(plain));
        for turn in 0..100 {
            assert_eq!((queue.push(HIGH), queue.pop()).1, Some(HIGH));
            assert_eq!(queue.pop(), Some(plain(turn)));
        }
    }

    #[test]
    fn jobs_of_high_priority_that_multiply_let_another_pass() {
        let queue = queue_of([HIGH, plain(1)]);
        for _ in 0..PRIORITY_FACTOR {
            assert_eq!(queue.pop(), Some(HIGH));
            let _ = (queue.push(HIGH), queue.push(HIGH));
        }
        assert_eq!(queue.pop(), Some(plain(1)));
    }
}
