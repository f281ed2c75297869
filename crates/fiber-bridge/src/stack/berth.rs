//! Where a suspended stack lies between turns, and how another thread gets a look at it.

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;

use super::switch::{Head, Suspended};

/// A visitor has the stack.
const LENT: usize = 1;
/// The stack has not run since its unused pages were given back.
const TRIMMED: usize = 2;

/// Holds a job's suspended stack, if it has one. It is a pointer with the flags above.
#[derive(Default)]
pub(crate) struct Berth(AtomicPtr<Head>);

impl Berth {
    #[inline]
    pub(crate) fn is_occupied(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    /// Whether [`trim`](Self::trim) has anything to do.
    pub(crate) fn is_untrimmed(&self) -> bool {
        let held = self.0.load(Relaxed);
        !held.is_null() && held.addr() & TRIMMED == 0
    }

    /// The berth must be empty, or the stack in it is leaked.
    #[inline]
    pub(crate) fn put(&self, stack: Suspended) {
        self.0.store(stack.into_head().as_ptr(), Release);
    }

    /// Takes the stack out, after any visitor has left.
    ///
    /// # Safety
    ///
    /// This must be a thread on which the stack may be resumed (rule 3).
    #[inline(always)]
    pub(crate) unsafe fn take(&self) -> Option<Suspended> {
        loop {
            let held = self.0.load(Relaxed).map_addr(|held| held & !LENT);
            if self.0.compare_exchange(held, ptr::null_mut(), Acquire, Relaxed).is_ok() {
                // SAFETY: the berth owned the stack.
                return untagged(held).map(|head| unsafe { Suspended::from_head(head) });
            }
            thread::yield_now();
        }
    }

    /// Starts to load the top of the stack, which a resume would otherwise miss line by line.
    #[inline(never)]
    pub(crate) fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        if let Some(head) = untagged(self.0.load(Relaxed)) {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            let page = head.as_ptr().cast::<i8>().map_addr(|head| head & !4095);
            for offset in (0..4096).step_by(64).rev() {
                // SAFETY: a prefetch is only a hint, whatever its address.
                unsafe { _mm_prefetch(page.wrapping_add(offset), _MM_HINT_T1) };
            }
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

    /// Lends the stack to `visit`, and then trims it (rule 6).
    fn lend<R>(&self, visit: impl FnOnce(&mut Suspended) -> R) -> Option<R> {
        let lend = |held: *mut Head| {
            (!held.is_null() && held.addr() & LENT == 0).then(|| held.map_addr(|held| held | LENT))
        };
        let head = untagged(self.0.fetch_update(Acquire, Relaxed, lend).ok()?)?;
        // SAFETY: nobody else takes the stack while it is marked as lent.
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
