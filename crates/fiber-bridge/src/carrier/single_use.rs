//! The carrier of a virtual thread. Nothing has run on it before, and nothing does afterwards.
//!
//! Its identity is the thread's `pthread_t`, which has to stay unique until the thread is joined. So
//! it has two owners, as an exception to rule 1: the worker that runs it, and a [`SingleUse`], which
//! only keeps it from being ended. Each gives it to the pool, which retires it the second time.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::Pool;
use super::switch::{Carrier, Step};

pub(crate) struct SingleUse {
    carrier: ManuallyDrop<Carrier>,
    pool: Arc<Pool>,
    stack: Range<usize>,
    is_lent: AtomicBool,
}

// SAFETY: a shared reference reaches the carrier only in `lend`, once.
unsafe impl Sync for SingleUse {}

impl SingleUse {
    /// Makes one with `size` bytes of stack, if that can be had with no kernel thread.
    pub(crate) fn new(pool: &Arc<Pool>, size: usize) -> Option<SingleUse> {
        pool.help_to_retire();
        let carrier = pool.take(pool.usual().with_size(size).ok()?.single_use()).ok()?;
        let (stack, pool) = (carrier.head().usable.clone(), pool.clone());
        Some(SingleUse { carrier: ManuallyDrop::new(carrier), pool, stack, is_lent: false.into() })
    }

    pub(crate) fn stack(&self) -> Range<usize> {
        self.stack.clone()
    }

    /// Calls `visitor` on the carrier, which must not have been lent. A panic out of it aborts.
    pub(crate) fn visit<R: Send>(&mut self, visitor: impl FnOnce() -> R + Send) -> R {
        assert!(!*self.is_lent.get_mut(), "the thread has started");
        let mut answer = None;
        let body = |_| {
            answer = Some(visitor());
            ptr::null()
        };
        // SAFETY: nobody else has the carrier, and it comes back idle, since the body has no way to
        // suspend it. What comes back is the double of the one that `self` keeps.
        let _double: Step = unsafe { ptr::read(&*self.carrier).run(body) };
        answer.expect("the visitor has returned")
    }

    /// Returns the carrier for a worker to run, the first time that it is called.
    pub(crate) fn lend(&self) -> Option<Carrier> {
        (!self.is_lent.swap(true, Relaxed)).then(|| {
            self.carrier.head().has_two_owners.store(true, Relaxed);
            // SAFETY: `self` does nothing more with it but give it to the pool.
            unsafe { ptr::read(&*self.carrier) }
        })
    }
}

impl Drop for SingleUse {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        self.pool.put([unsafe { ManuallyDrop::take(&mut self.carrier) }]);
    }
}
