//! Every carrier in the process, for metrics and for the debugger.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::budget::{RESERVED, STACKS};
use super::head::Head;
use crate::sys::lock::Mutex;
use crate::sys::memory;

/// The most stacks that [`resident`] asks the kernel about.
const SAMPLE: usize = 256;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { heads: Vec::new() });

/// The address and the length of the list of heads, where a debugger can read them.
pub(crate) static PUBLISHED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

struct Registry {
    heads: Vec<NonNull<Head>>,
}

// SAFETY: only a head's spec and bounds, which never change, and its atomic place are reached from here.
unsafe impl Send for Registry {}

impl Registry {
    fn head(&self, place: usize) -> Option<&Head> {
        // SAFETY: a stack is removed before it is unmapped.
        self.heads.get(place).map(|head| unsafe { head.as_ref() })
    }

    fn publish(&self) {
        PUBLISHED[0].store(self.heads.as_ptr().addr(), Relaxed);
        PUBLISHED[1].store(self.heads.len(), Relaxed);
        STACKS.store(self.heads.len(), Relaxed);
    }
}

/// # Safety
///
/// The stack must stay mapped until it has been passed to [`remove`].
pub(super) unsafe fn insert(head: &Head) {
    let mut registry = REGISTRY.lock();
    head.place.store(registry.heads.len(), Relaxed);
    registry.heads.push(head.into());
    RESERVED.fetch_add(head.spec.size, Relaxed);
    registry.publish();
}

pub(super) fn remove(head: &Head) {
    let mut registry = REGISTRY.lock();
    let place = head.place.load(Relaxed);
    registry.heads.swap_remove(place);
    registry.head(place).inspect(|moved| moved.place.store(place, Relaxed));
    RESERVED.fetch_sub(head.spec.size, Relaxed);
    let count = registry.heads.len();
    if count < registry.heads.capacity() / 4 {
        registry.heads.shrink_to(2 * count);
    }
    registry.publish();
}

/// The bytes of all stacks that are in memory. Beyond a few hundred stacks, it is
/// worked out from an even sample.
pub(crate) fn resident() -> usize {
    let registry = REGISTRY.lock();
    let count = registry.heads.len();
    // Odd, so that it does not fall in step with two kinds of fiber that were spawned in turn.
    let places = (0..count).step_by(count.div_ceil(SAMPLE) | 1);
    let sample: Vec<_> =
        places.filter_map(|place| Some(registry.head(place)?.usable.clone())).collect();
    drop(registry);
    let resident: usize = sample.iter().map(|usable| memory::resident(usable.clone()).bytes).sum();
    (resident * count).checked_div(sample.len()).unwrap_or(0)
}
