//! A worker's jobs that are ready: `lanes` behind a lock, and counts that others read without it.

mod lanes;

pub(super) use self::lanes::Queued;
use self::lanes::{Lanes, Stolen};
use crate::shim::Mutex;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;

pub(super) struct Queue<T> {
    lanes: Mutex<Lanes<T>>,
    len: AtomicUsize,
    /// How many are not bound.
    stealable: AtomicUsize,
    /// How often it has run out of those. A thief takes only from a queue that has stayed behind.
    drains: AtomicUsize,
    taken: AtomicUsize,
}

impl<T: Queued> Queue<T> {
    pub(super) fn new() -> Self {
        let [len, stealable, drains, taken] = [0; 4].map(AtomicUsize::new);
        Queue { lanes: Mutex::new(Lanes::new()), len, stealable, drains, taken }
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

    /// How many jobs have left it. The count wraps around.
    pub(super) fn taken(&self) -> usize {
        self.taken.load(Relaxed)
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
        self.taken.store(lanes.taken, Relaxed);
        if before > 0 && after == 0 {
            self.drains.store(self.drains().wrapping_add(1), Relaxed);
        }
        (result, before == 0 && after > 0)
    }

    /// Adds a job, and says whether it is the first that a thief could take.
    #[inline(always)]
    #[must_use]
    pub(super) fn push(&self, job: T) -> bool {
        self.change(
            #[inline(always)]
            |lanes| lanes.push(job),
        )
        .1
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<T> {
        if self.len() == 0 {
            None
        } else {
            self.change(
                #[inline(always)]
                |lanes| lanes.pop(),
            )
            .0
        }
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
        self.lanes.lock().adopt(count);
    }

    /// Has the oldest member of any family go to the line, when a family next outlasts its slice.
    pub(super) fn allow_promotion(&self) {
        self.lanes.lock().is_promotion_due = true;
    }

    /// Takes up to `most` of the jobs that this worker would reach last, and at most half.
    pub(super) fn steal(&self, most: usize) -> Stolen<T> {
        self.change(|lanes| lanes.steal(most)).0
    }

    /// Adds stolen jobs behind this queue's own, and says how many they were.
    pub(super) fn append(&self, stolen: Stolen<T>) -> usize {
        let len = stolen.len;
        self.change(|lanes| lanes.append(stolen));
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
    use crate::scheduler::tuning::{FAMILY_SLICE, PROMOTION_TURNS};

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
            match random.u8(..11) {
                0..=4 => {
                    let _ = queues[here].push(homes.len() as u32);
                    homes.push(here);
                }
                5 => queues[here].adopt(random.usize(..200)),
                6 => _ = queues[here].append(queues[1 - here].steal(random.usize(..300))),
                7 => queues[here].allow_promotion(),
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

    #[test]
    fn each_promotion_frees_the_oldest_member_from_under_an_endless_subtree() {
        // Jobs that are multiples of this are plain ones.
        const PLAIN: u32 = 5 * 7 * 13;
        let (queue, mut next, mut freed) = (Queue::new(), 0, Vec::new());
        let mut spawn_and_join = |count| {
            (next..next + count).for_each(|job| _ = queue.push(job * PLAIN));
            next += count;
            queue.adopt(count as usize);
        };
        spawn_and_join(4);
        for promotions in 0..=3 {
            for _ in 0..10 * PROMOTION_TURNS {
                freed.extend(queue.pop().map(|job| job / PLAIN).filter(|job| (1..4).contains(job)));
                spawn_and_join(1);
            }
            assert_eq!(freed, [3, 2, 1][..promotions]);
            queue.allow_promotion();
        }
    }
}
