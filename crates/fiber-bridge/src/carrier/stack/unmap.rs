//! Giving stacks back to the kernel.
//!
//! To unmap a stack from the middle of a merged mapping splits that in two, and a process may have
//! only so many. So neighbours go together, and a stack that cannot go yet is *emptied*: it keeps
//! only its top page, and waits to be used again or for its neighbours.

use std::mem::{self, ManuallyDrop};

use super::{BUDGET, EMPTIED, Guard, Stack, keep_emptied};
use crate::sys::memory::{self, PAGE};

/// `generator` fills its lowest eight words with this, and takes their loss for an overflow.
pub(super) const MARKER: [usize; 8] = [0xDEAD_BEEF; 8];

/// Unmaps or empties stacks whose bodies have returned.
pub(in crate::carrier) fn release(stacks: Vec<Stack>) {
    for stack in unmap_runs(stacks) {
        let usable = stack.usable();
        // SAFETY: no frame is on it, and `generator` keeps to the top page.
        unsafe { memory::discard(usable.start..usable.end - *PAGE) };
        EMPTIED.lock().push(stack);
    }
}

/// Tries again to unmap the emptied stacks, whose neighbours may have gone.
pub(in crate::carrier) fn release_emptied() {
    let emptied = mem::take(&mut *EMPTIED.lock());
    keep_emptied(unmap_runs(emptied));
}

/// Unmaps each run of neighbours that the process can afford to, and returns the rest.
fn unmap_runs(mut stacks: Vec<Stack>) -> Vec<Stack> {
    stacks.sort_unstable_by_key(|stack| stack.generator.addr());
    let mut kept = Vec::new();
    while let Some(highest) = stacks.last() {
        let adjoin = |pair: &&[Stack]| pair[0].usable().end == pair[1].below().start;
        let first = stacks.len() - 1 - stacks.windows(2).rev().take_while(adjoin).count();
        // Next to a hole, it only makes the hole larger.
        let splits = stacks[first..].iter().any(|stack| stack.guard != Guard::Page)
            && memory::is_mapped(stacks[first].below().start - *PAGE)
            && memory::is_mapped(highest.usable().end);
        if splits && !BUDGET.lock().admit_split(stacks.len() - first) {
            kept.extend(stacks.drain(first..));
        } else {
            stacks.drain(first..).for_each(Stack::unmap);
            BUDGET.lock().released();
        }
    }
    kept
}

impl Stack {
    fn unmap(self) {
        let marker = self.marker_page();
        // SAFETY: no frame is on the stack. The marker page is writable once its guard is gone.
        unsafe {
            if self.guard == Guard::Region && !memory::remove_guard(marker.clone()) {
                return;
            }
            self.generator.with_addr(marker.start).cast::<[usize; 8]>().write(MARKER);
        }
        drop(ManuallyDrop::into_inner(self.handle()));
    }
}
