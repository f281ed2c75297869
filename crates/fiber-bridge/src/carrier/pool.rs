//! Idle carriers: a runtime's free lists, and the small cache that each of its workers has.
//!
//! A burst leaves many carriers in the free lists. A *reclaimer* thread then starts, releases those
//! that nobody has taken for a second, and exits when only a few are left.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::release::Releaser;
use super::spec::{Kind, Spec};
use super::{Carrier, CarrierError, stack};
use crate::integrations;
use crate::shim::Mutex;
use crate::sys::{Parker, critical, memory};

/// The carriers that a worker caches.
const CACHED: usize = 32;
/// The carriers of the usual spec that a pool keeps however long they are idle.
const KEPT: usize = 8;
const GRACE: Duration = Duration::from_secs(1);
/// After releasing so many, the allocator is asked to give their threads' memory back too.
const TRIM_AFTER: usize = 256;
/// So many bytes of retired stacks wake the reclaimer. At four times as many, whoever makes another
/// helps it, by releasing a few.
const RETIRED_BYTES: usize = 64 << 20;
const HELPED: usize = 16;

/// The carriers in the free lists of all pools.
static IDLE: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Pool {
    usual: Spec,
    state: Mutex<State>,
    /// Ends the reclaimer's sleep.
    alarm: Parker,
}

#[derive(Default)]
struct State {
    lists: Vec<FreeList>,
    /// What others have left for the reclaimer.
    stragglers: Releaser,
    /// The carriers of virtual threads that are gone.
    retired: Vec<Carrier>,
    retired_bytes: usize,
    /// How many have been made in advance, and are kept: ordinary ones, and those of last resort.
    prewarmed: [usize; 2],
    has_reclaimer: bool,
    is_closed: bool,
}

struct FreeList {
    spec: Spec,
    is_last_resort: bool,
    /// The most recently used is last.
    carriers: Vec<Carrier>,
    /// How many of them have not been taken since the last sweep.
    unused: usize,
}

impl State {
    fn take_retired(&mut self, most: usize) -> Vec<Carrier> {
        let taken = self.retired.split_off(self.retired.len().saturating_sub(most));
        self.retired_bytes -= taken.iter().map(|carrier| carrier.spec().size).sum::<usize>();
        self.retired.shrink_to(2 * self.retired.len());
        taken
    }
}

impl Pool {
    pub(crate) fn new(usual: Spec) -> Arc<Pool> {
        Arc::new(Pool { usual, state: Mutex::default(), alarm: Parker::default() })
    }

    /// What a job gets unless it asks for something else.
    #[inline]
    pub(crate) fn usual(&self) -> Spec {
        self.usual
    }

    /// How many carriers are in the free lists of all pools.
    pub(crate) fn idle() -> usize {
        IDLE.load(Relaxed)
    }

    /// Makes so many carriers of the usual spec, and keeps as many from now on.
    pub(crate) fn prewarm(self: &Arc<Self>, count: usize) -> Result<(), CarrierError> {
        for _ in 0..count {
            let carrier = Carrier::new(self.usual)?;
            self.state.lock().prewarmed[usize::from(carrier.is_last_resort())] += 1;
            self.put([carrier]);
        }
        Ok(())
    }

    /// Takes a carrier from the free lists, or makes one.
    pub(crate) fn take(self: &Arc<Self>, spec: Spec) -> Result<Carrier, CarrierError> {
        let mut state = self.state.lock();
        let fits = |list: &&mut FreeList| list.spec == spec && !list.carriers.is_empty();
        if let Some(list) =
            state.lists.iter_mut().filter(fits).min_by_key(|list| list.is_last_resort)
            && let Some(carrier) = list.carriers.pop()
        {
            list.unused = list.unused.min(list.carriers.len());
            IDLE.fetch_sub(1, Relaxed);
            drop(state);
            return Ok(if carrier.is_last_resort() { self.improve_on(carrier) } else { carrier });
        }
        drop(state);
        if !integrations::has_room() && matches!(spec.kind, Kind::Identity | Kind::SingleUse) {
            self.free_ordinary_identities();
        }
        Carrier::new(spec)
            .or_else(|error| self.make_room().ok_or(error).and_then(|()| Carrier::new(spec)))
    }

    /// Makes an ordinary carrier in place of one of last resort, if those that crowded it have been released.
    #[cold]
    fn improve_on(self: &Arc<Self>, carrier: Carrier) -> Carrier {
        if integrations::has_room()
            && let Ok(better) = Carrier::new(carrier.spec())
        {
            self.put([carrier]);
            return better;
        }
        carrier
    }

    /// Releases a few idle carriers of other specs, so that the next ones need not be of last resort.
    #[cold]
    fn free_ordinary_identities(self: &Arc<Self>) {
        let count = |list: &FreeList| match list.spec.kind == Kind::Identity && !list.is_last_resort
        {
            true => list.carriers.len().min(HELPED),
            false => 0,
        };
        if self.state.lock().lists.iter().any(|list| count(list) > 0) {
            self.release_here(self.remove(count));
        }
    }

    /// Releases the idle carriers, which are of other specs, if there are any.
    #[cold]
    fn make_room(self: &Arc<Self>) -> Option<()> {
        let idle = Some(self.remove(|list| list.carriers.len())).filter(|idle| !idle.is_empty())?;
        self.release_here(idle);
        Some(())
    }

    fn release_here(self: &Arc<Self>, carriers: Vec<Carrier>) {
        let mut releaser = Releaser::default();
        releaser.release(carriers);
        stack::release_emptied();
        if releaser.has_stragglers() {
            self.state.lock().stragglers.adopt(releaser);
            self.start_reclaimer();
        }
    }

    pub(crate) fn put(self: &Arc<Self>, carriers: impl IntoIterator<Item = Carrier>) {
        let mut surplus = false;
        for carrier in carriers {
            let (spec, is_last_resort) = (carrier.spec(), carrier.is_last_resort());
            if spec.kind == Kind::Dedicated {
                let _detached = carrier.end();
                continue;
            }
            if spec.kind == Kind::SingleUse {
                if !carrier.head().has_two_owners.swap(false, AcqRel) {
                    self.retire(carrier);
                }
                continue;
            }
            // While it lasts, the next would get another arena of glibc's, and that is never unmapped.
            if spec != self.usual && memory::is_address_space_limited() {
                self.release_here(vec![carrier]);
                continue;
            }
            let mut state = self.state.lock();
            let lists = &mut state.lists;
            let fits = |list: &FreeList| list.spec == spec && list.is_last_resort == is_last_resort;
            let index = lists.iter().position(fits).unwrap_or_else(|| {
                lists.push(FreeList { spec, is_last_resort, carriers: Vec::new(), unused: 0 });
                lists.len() - 1
            });
            lists[index].carriers.push(carrier);
            IDLE.fetch_add(1, Relaxed);
            surplus |= self.surplus(&state.lists[index], state.prewarmed) > 0;
        }
        if surplus {
            self.start_reclaimer();
        }
    }

    fn retire(self: &Arc<Self>, carrier: Carrier) {
        if memory::is_address_space_limited() {
            return self.release_here(vec![carrier]);
        }
        let mut state = self.state.lock();
        let before = state.retired_bytes;
        state.retired_bytes += carrier.spec().size;
        state.retired.push(carrier);
        let is_batch = (before + 1..=state.retired_bytes).contains(&RETIRED_BYTES);
        drop(state);
        self.start_reclaimer();
        if is_batch {
            self.alarm.unpark();
        }
    }

    /// Releases a few retired carriers if the reclaimer is not keeping up.
    pub(super) fn help_to_retire(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.retired_bytes >= 4 * RETIRED_BYTES {
            let carriers = state.take_retired(HELPED);
            drop(state);
            self.release_here(carriers);
        }
    }

    /// Releases every carrier, and waits for their destructors: for up to a second, if they block.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let mut releaser = mem::take(&mut state.stragglers);
        drop(state);
        self.alarm.unpark();
        releaser.release(self.remove(|list| list.carriers.len()));
        let start = Instant::now();
        while (releaser.revisit() || self.state.lock().has_reclaimer) && start.elapsed() < GRACE {
            thread::sleep(Duration::from_micros(200));
        }
        stack::release_emptied();
    }

    fn surplus(&self, list: &FreeList, [ordinary, last_resort]: [usize; 2]) -> usize {
        let kept = if list.is_last_resort { last_resort } else { ordinary.max(KEPT) };
        list.carriers.len().saturating_sub(if list.spec == self.usual { kept } else { 0 })
    }

    /// Takes so many of the least recently used from each list.
    fn remove(&self, count: impl Fn(&FreeList) -> usize) -> Vec<Carrier> {
        let mut removed = Vec::new();
        self.state.lock().lists.retain_mut(|list| {
            let kept = list.carriers.split_off(count(list));
            removed.append(&mut mem::replace(&mut list.carriers, kept));
            list.unused = list.carriers.len();
            list.unused > 0
        });
        IDLE.fetch_sub(removed.len(), Relaxed);
        removed
    }

    fn start_reclaimer(self: &Arc<Self>) {
        if !mem::replace(&mut self.state.lock().has_reclaimer, true) {
            let (pool, builder) = (self.clone(), thread::Builder::new());
            let builder = builder.name("fiber-reclaimer".into());
            if critical::start_thread(builder, move || pool.reclaim()).is_err() {
                self.state.lock().has_reclaimer = false;
            }
        }
    }

    fn reclaim(&self) {
        let (mut releaser, mut released, mut swept_at) = (Releaser::default(), 0, None);
        loop {
            let prewarmed = self.state.lock().prewarmed;
            let mut unused = self.state.lock().take_retired(usize::MAX);
            let has_retired = !unused.is_empty();
            // A batch of those may have cut the others' grace short.
            if swept_at.is_none_or(|at: Instant| at.elapsed() >= GRACE) {
                unused.extend(self.remove(|list| list.unused.min(self.surplus(list, prewarmed))));
                swept_at = Some(Instant::now());
            }
            released += unused.len();
            let is_lull = unused.is_empty();
            releaser.release(unused);
            let is_pending = releaser.revisit();
            let has_surplus =
                |state: &State| state.lists.iter().any(|list| self.surplus(list, prewarmed) > 0);
            if released > 0 && (is_lull || !has_retired && !has_surplus(&self.state.lock())) {
                stack::release_emptied();
                if mem::take(&mut released) >= TRIM_AFTER {
                    memory::trim_heap();
                }
            }

            let mut state = self.state.lock();
            let left = mem::take(&mut state.stragglers);
            let has_work =
                is_pending || has_retired || left.has_stragglers() || has_surplus(&state);
            if state.retired.is_empty() && (state.is_closed || !has_work) {
                state.has_reclaimer = false;
                return;
            }
            drop(state);
            releaser.adopt(left);
            self.alarm.park_for(Some(GRACE));
        }
    }
}

/// A worker's idle carriers of the usual spec. Dropping it puts them in the free lists.
pub(crate) struct Cache {
    pool: Arc<Pool>,
    carriers: RefCell<Vec<Carrier>>,
}

impl Cache {
    pub(crate) fn new(pool: Arc<Pool>) -> Cache {
        Cache { pool, carriers: RefCell::new(Vec::with_capacity(CACHED + 1)) }
    }

    /// Takes a carrier of this spec, or else of the usual one.
    #[inline]
    pub(crate) fn take(&self, spec: Option<Spec>) -> Result<Carrier, CarrierError> {
        match spec {
            None => {
                self.carriers.borrow_mut().pop().map_or_else(|| self.pool.take(self.pool.usual), Ok)
            }
            Some(spec) => self.pool.take(spec).or_else(|_| {
                self.flush();
                self.pool.take(spec)
            }),
        }
    }

    #[inline]
    pub(crate) fn put(&self, carrier: Carrier) {
        if carrier.spec() != self.pool.usual || carrier.is_last_resort() {
            return self.pool.put([carrier]);
        }
        let mut carriers = self.carriers.borrow_mut();
        carriers.push(carrier);
        if carriers.len() > CACHED {
            self.pool.put(carriers.drain(..CACHED / 2));
        }
    }

    /// Puts them all where other workers and the reclaimer can reach them.
    pub(crate) fn flush(&self) {
        self.pool.put(self.carriers.borrow_mut().drain(..));
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.flush();
    }
}
