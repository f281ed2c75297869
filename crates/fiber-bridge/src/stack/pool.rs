//! Idle stacks: a small cache on each thread, and shelves that the process shares.
//!
//! A burst leaves many stacks on the shelves. Each runtime's watchdog holds a [`Janitor`], and
//! releases those that nobody has taken for a second.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::memory::{Memory, Spec};

/// Stacks that a thread caches, if a janitor looks after it or not.
const CACHED: (usize, usize) = (64, 8);
/// Stacks of each spec that are never released.
const KEPT: usize = 8;
/// The most that a shelf takes from threads that no janitor looks after.
const UNTENDED: usize = 128;
/// Stacks that one call of [`Janitor::sweep`] releases, in a few milliseconds.
const SWEEP_BATCH: usize = 512;
const GRACE: Duration = Duration::from_secs(1);

static SHELVES: Mutex<Shelves> = Mutex::new(Shelves { all: Vec::new() });

thread_local! {
    static CACHE: Cache = {
        // Dropping the cache may unmap stacks, for which `generator` needs a thread-local of its
        // own. This makes that one first, so that it is destroyed last and not made anew and leaked.
        generator::is_generator();
        Cache { stacks: RefCell::default(), tended: Cell::new(false) }
    };
}

struct Cache {
    stacks: RefCell<Vec<Memory>>,
    tended: Cell<bool>,
}

impl Drop for Cache {
    fn drop(&mut self) {
        shelve(self.stacks.take(), false);
    }
}

struct Shelves {
    all: Vec<Shelf>,
}

struct Shelf {
    spec: Spec,
    /// The most recently used is last.
    warm: Vec<Memory>,
    /// How many of `warm` have not been taken since `since`.
    unused: usize,
    since: Instant,
    /// To be released, in order of address.
    condemned: Vec<Memory>,
    /// Emptied but still mapped, because unmapping them would split too many mappings.
    cold: Vec<Memory>,
    /// Stacks have been condemned since the cold ones were last tried, and may be their neighbours.
    cold_is_due: bool,
}

#[inline(never)]
pub(super) fn take(spec: Spec) -> Option<Memory> {
    let cached = CACHE.try_with(|cache| {
        let mut stacks = cache.stacks.borrow_mut();
        let index = stacks.iter().rposition(|memory| memory.spec() == spec)?;
        Some(stacks.swap_remove(index))
    });
    cached.ok().flatten().or_else(|| {
        let mut shelves = SHELVES.lock();
        let shelf = shelves.all.iter_mut().find(|shelf| shelf.spec == spec)?;
        let memory = shelf.warm.pop();
        shelf.unused = shelf.unused.min(shelf.warm.len());
        memory.or_else(|| shelf.condemned.pop()).or_else(|| shelf.cold.pop())
    })
}

#[inline(never)]
pub(super) fn give_back(memory: Memory) {
    let mut memory = Some(memory);
    let _ = CACHE.try_with(|cache| {
        let tended = cache.tended.get();
        let mut stacks = cache.stacks.borrow_mut();
        stacks.extend(memory.take());
        let limit = if tended { CACHED.0 } else { CACHED.1 };
        if stacks.len() > limit {
            shelve(stacks.drain(..limit / 2), tended);
        }
    });
    if memory.is_some() {
        shelve(memory, false);
    }
}

/// Says whether a janitor is awake whenever this thread is, so that it may shelve any number.
pub(crate) fn set_tended(tended: bool) {
    let _destroyed = CACHE.try_with(|cache| cache.tended.set(tended));
}

/// Moves this thread's cache to the shelves, where other threads and the janitor can reach it.
pub(crate) fn flush() {
    let _destroyed = CACHE.try_with(|cache| {
        let mut stacks = cache.stacks.borrow_mut();
        if !stacks.is_empty() {
            shelve(stacks.drain(..), cache.tended.get());
        }
    });
}

/// How many stacks are on the shelves.
pub(crate) fn shelved() -> usize {
    let count = |shelf: &Shelf| shelf.warm.len() + shelf.condemned.len() + shelf.cold.len();
    SHELVES.lock().all.iter().map(count).sum()
}

fn shelve(stacks: impl IntoIterator<Item = Memory>, tended: bool) {
    let mut surplus = Vec::new();
    let mut shelves = SHELVES.lock();
    for memory in stacks {
        let shelf = shelves.shelf(memory.spec());
        if tended || shelf.warm.len() < UNTENDED { &mut shelf.warm } else { &mut surplus }
            .push(memory);
    }
    drop(shelves);
    surplus.into_iter().for_each(|memory| release(vec![memory]));
}

fn release(run: Vec<Memory>) {
    for memory in Memory::release(run) {
        SHELVES.lock().shelf(memory.spec()).cold.push(memory);
    }
}

impl Shelves {
    fn shelf(&mut self, spec: Spec) -> &mut Shelf {
        let index = self.all.iter().position(|shelf| shelf.spec == spec).unwrap_or_else(|| {
            let (warm, condemned, cold, cold_is_due) = Default::default();
            let since = Instant::now();
            self.all.push(Shelf { spec, warm, unused: 0, since, condemned, cold, cold_is_due });
            self.all.len() - 1
        });
        &mut self.all[index]
    }
}

impl Shelf {
    /// Condemns the `count` least recently used stacks, short of those that are always kept.
    fn condemn(&mut self, count: usize) {
        let count = count.min(self.warm.len().saturating_sub(KEPT));
        // Cold stacks are many to go through for a few new ones, so that waits for a lull.
        let retry = if count == 0 { self.cold_is_due } else { count >= self.cold.len() / 8 };
        if retry {
            self.condemned.append(&mut self.cold);
        }
        self.cold_is_due = count > 0;
        self.condemned.extend(self.warm.drain(..count));
        self.condemned.sort_by_key(Memory::address);
        self.unused = self.warm.len();
        self.since = Instant::now();
    }

    /// Takes the last run of neighbouring condemned stacks.
    fn next_run(&mut self, most: usize) -> Option<Vec<Memory>> {
        let pairs = self.condemned.windows(2).rev().take(most - 1);
        let length = 1 + pairs.take_while(|pair| pair[0].lies_just_below(&pair[1])).count();
        Some(self.condemned.split_off(self.condemned.len().checked_sub(length)?))
    }
}

/// The duty to call [`Janitor::sweep`]. Dropping it releases what is on the shelves.
pub(crate) struct Janitor;

impl Janitor {
    /// Releases some stacks that have lain unused, and says how soon to call again.
    pub(crate) fn sweep(&self) -> Option<Duration> {
        for shelf in &mut SHELVES.lock().all {
            if shelf.since.elapsed() >= GRACE {
                shelf.condemn(shelf.unused);
            }
        }
        if release_batch() {
            return Some(Duration::ZERO);
        }
        let shelves = SHELVES.lock();
        let surplus =
            shelves.all.iter().filter(|shelf| shelf.warm.len() > KEPT || shelf.cold_is_due);
        surplus.map(|shelf| GRACE.saturating_sub(shelf.since.elapsed())).min()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // The other janitors may be asleep, with nothing to wake them for what this one leaves.
        SHELVES.lock().all.iter_mut().for_each(|shelf| shelf.condemn(usize::MAX));
        while release_batch() {}
    }
}

/// Releases up to a batch of condemned stacks, and says whether there may be more.
fn release_batch() -> bool {
    let mut budget = SWEEP_BATCH;
    while budget > 0 {
        let run = SHELVES.lock().all.iter_mut().find_map(|shelf| shelf.next_run(SWEEP_BATCH));
        let Some(run) = run else { return false };
        budget = budget.saturating_sub(run.len());
        release(run);
    }
    true
}
