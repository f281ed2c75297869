//! What a model puts where a state machine promises exclusive access.

use loom::cell::UnsafeCell;

/// A counter on which loom reports any two accesses that are not ordered.
#[derive(Default)]
pub(crate) struct Counter(UnsafeCell<u32>);

impl Counter {
    pub(crate) fn add(&self) {
        // SAFETY: loom panics before the access if it would race.
        self.0.with_mut(|count| unsafe { *count += 1 });
    }

    pub(crate) fn get(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|count| unsafe { *count })
    }
}
