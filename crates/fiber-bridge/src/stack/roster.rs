//! Every stack in the process, for metrics and for the debugger.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::pages;
use super::switch::Head;

/// The most stacks that [`resident`] asks the kernel about.
const SAMPLE: usize = 256;

static ROSTER: Mutex<Roster> = Mutex::new(Roster { heads: Vec::new(), reserved: 0 });

/// The address and the length of the list of heads, where a debugger can read them.
pub(crate) static PUBLISHED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

struct Roster {
    heads: Vec<NonNull<Head>>,
    reserved: usize,
}

// SAFETY: only a head's layout, which never changes, and its atomic place are reached from here.
unsafe impl Send for Roster {}

impl Roster {
    fn head(&self, place: usize) -> Option<&Head> {
        // SAFETY: a stack is struck off before it is unmapped.
        self.heads.get(place).map(|head| unsafe { head.as_ref() })
    }

    fn publish(&self) {
        PUBLISHED[0].store(self.heads.as_ptr().addr(), Relaxed);
        PUBLISHED[1].store(self.heads.len(), Relaxed);
    }
}

/// # Safety
///
/// The stack must stay mapped until it has been passed to [`strike_off`].
pub(super) unsafe fn enter(head: &Head) {
    let mut roster = ROSTER.lock();
    head.place.store(roster.heads.len(), Relaxed);
    roster.heads.push(head.into());
    roster.reserved += head.layout.spec().size();
    roster.publish();
}

pub(super) fn strike_off(head: &Head) {
    let mut roster = ROSTER.lock();
    let place = head.place.load(Relaxed);
    roster.heads.swap_remove(place);
    roster.head(place).inspect(|moved| moved.place.store(place, Relaxed));
    roster.reserved -= head.layout.spec().size();
    let count = roster.heads.len();
    if count < roster.heads.capacity() / 4 {
        roster.heads.shrink_to(2 * count);
    }
    roster.publish();
}

/// How many stacks exist, in use or pooled.
pub(crate) fn count() -> usize {
    PUBLISHED[1].load(Relaxed)
}

/// The bytes of address space that all stacks have.
pub(crate) fn reserved() -> usize {
    ROSTER.lock().reserved
}

/// The bytes of all stacks that are in memory. Beyond a few hundred stacks, it is
/// worked out from an even sample.
pub(crate) fn resident() -> usize {
    let roster = ROSTER.lock();
    let count = roster.heads.len();
    // Odd, so that it does not fall in step with two kinds of fiber that were spawned in turn.
    let places = (0..count).step_by(count.div_ceil(SAMPLE) | 1);
    let sample: Vec<_> =
        places.filter_map(|place| Some(roster.head(place)?.layout.usable())).collect();
    drop(roster);
    let resident: usize = sample.iter().map(|usable| pages::resident(usable.clone()).bytes).sum();
    (resident * count).checked_div(sample.len()).unwrap_or(0)
}
