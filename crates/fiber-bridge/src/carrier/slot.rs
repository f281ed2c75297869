//! Where a suspended carrier lies between turns, and how another thread gets a look at it.

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;

use super::head::Head;
use super::switch::{Footprint, Suspended};
use crate::sys::cpu::prefetch;
use crate::sys::identity;

/// A visitor has the stack.
const LENT: usize = 1;
/// The stack has not run since its unused pages were given back.
const TRIMMED: usize = 2;
/// About what `generator` keeps at the top of a stack.
const GENERATOR_BYTES: usize = 384;
/// The bytes of frames that are prefetched for any carrier, and the most for a cold one.
const HOT_FRAMES: usize = 384;
const COLD_FRAMES: usize = 3072;

/// Holds a job's suspended carrier, if it has one. It is a pointer with the flags above.
///
/// It is null also while the job's runner waits for a visitor to leave.
#[derive(Default)]
pub(crate) struct Slot(AtomicPtr<Head>);

impl Slot {
    #[inline]
    pub(crate) fn is_occupied(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    /// Whether [`trim`](Self::trim) has anything to do.
    pub(crate) fn is_untrimmed(&self) -> bool {
        let held = self.0.load(Relaxed);
        !held.is_null() && held.addr() & TRIMMED == 0
    }

    /// The slot must be empty, or the stack in it is leaked.
    #[inline]
    pub(crate) fn put(&self, stack: Suspended) {
        self.0.store(stack.into_head().as_ptr(), Release);
    }

    /// Takes the stack out, after any visitor has left.
    #[inline(always)]
    pub(crate) fn take(&self) -> Option<Suspended> {
        let mut held = self.0.swap(ptr::null_mut(), Acquire);
        if held.addr() & LENT != 0 {
            held = self.take_from_visitor();
        }
        // SAFETY: the slot owned the stack.
        untagged(held).map(|head| unsafe { Suspended::from_head(head) })
    }

    /// The visitor puts the stack back when it leaves. Another may borrow it before it is taken, and
    /// then does the same.
    #[cold]
    fn take_from_visitor(&self) -> *mut Head {
        loop {
            thread::yield_now();
            let held = self.0.swap(ptr::null_mut(), Acquire);
            if !held.is_null() && held.addr() & LENT == 0 {
                return held;
            }
        }
    }

    /// Touches the top page of the stack, and the identity's.
    #[inline(always)]
    pub(crate) fn prefetch_pages(&self, Footprint { identity, .. }: Footprint) {
        let Some(head) = untagged(self.0.load(Relaxed)) else { return };
        prefetch(head.addr().get(), 1);
        if identity != 0 {
            prefetch(identity, 1);
        }
    }

    /// Starts to load what a resume touches. The tops of all stacks fall in the same few sets of the
    /// first-level cache, so even a busy carrier has left that. A cold carrier may be in no cache.
    #[inline(always)]
    pub(crate) fn prefetch(&self, Footprint { depth, identity }: Footprint, is_cold: bool) {
        let Some(head) = untagged(self.0.load(Relaxed)) else { return };
        let (head, depth) = (head.addr().get(), depth as usize);
        prefetch(head, size_of::<Head>());
        prefetch(head.next_multiple_of(4096) - GENERATOR_BYTES, GENERATOR_BYTES);
        let innermost = head.wrapping_sub(depth + size_of::<usize>());
        if !is_cold {
            return prefetch(innermost, HOT_FRAMES);
        }
        prefetch(innermost, depth.clamp(HOT_FRAMES, COLD_FRAMES));
        if identity != 0 {
            identity::prefetch(identity);
        }
    }

    /// Gives back the pages below the stack pointer. Any thread may call it.
    pub(crate) fn trim(&self) {
        self.lend(|_| ());
    }

    /// The return addresses on the stack, innermost first. Any thread may call it.
    pub(crate) fn trace(&self) -> Option<Vec<usize>> {
        self.lend(Suspended::trace).flatten()
    }

    /// Lends the stack to `visit`, and then trims it (rule 5).
    fn lend<R>(&self, visit: impl FnOnce(&mut Suspended) -> R) -> Option<R> {
        let lend = |held: *mut Head| {
            (!held.is_null() && held.addr() & LENT == 0).then(|| held.map_addr(|held| held | LENT))
        };
        let head = untagged(self.0.fetch_update(Acquire, Relaxed, lend).ok()?)?;
        // SAFETY: whoever finds the mark leaves the stack alone until the store below, even though a
        // runner empties the slot meanwhile.
        let mut stack = ManuallyDrop::new(unsafe { Suspended::from_head(head) });
        let result = visit(&mut stack);
        stack.trim();
        self.0.store(head.as_ptr().map_addr(|head| head | TRIMMED), Release);
        Some(result)
    }
}

#[inline]
fn untagged(held: *mut Head) -> Option<NonNull<Head>> {
    NonNull::new(held.map_addr(|held| held & !(LENT | TRIMMED)))
}
