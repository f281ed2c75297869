//! What the shim is made of outside a model.

use std::hint;
pub(crate) use std::sync::atomic;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::lock_api::{self, RawMutex};

use crate::sys::{critical, lock};

/// A lock that is held for a few instructions, and never across a wait. To hold it is a
/// [critical section](critical).
pub(crate) type Mutex<T> = lock_api::Mutex<SpinLock<true>, T>;
pub(crate) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, SpinLock<true>, T>;
/// A [`Mutex`] for callers that are in a critical section already, or in no job.
pub(crate) type InnerMutex<T> = lock_api::Mutex<SpinLock<false>, T>;

/// It keeps no record of waiters, so unlocking is a plain store: half the cost of a lock that parks.
pub(crate) struct SpinLock<const IS_SECTION: bool>(AtomicBool);

// SAFETY: only the swap that finds it free takes it, and that acquires what `unlock` has released.
unsafe impl<const IS_SECTION: bool> RawMutex for SpinLock<IS_SECTION> {
    const INIT: Self = Self(AtomicBool::new(false));

    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        IS_SECTION.then(critical::enter);
        if !self.take() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        if IS_SECTION { lock::enter_if(|| self.take()) } else { self.take() }
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
        IS_SECTION.then(critical::leave);
    }
}

impl<const IS_SECTION: bool> SpinLock<IS_SECTION> {
    /// Spins before each new try. They let the holder do several operations while it has the
    /// cache line, which is much faster than taking turns.
    const STAND_BACK: u32 = 24;

    #[inline]
    fn take(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[cold]
    fn lock_contended(&self) {
        lock::poll_until(|| {
            (0..Self::STAND_BACK).for_each(|_| hint::spin_loop());
            !self.0.load(Relaxed) && self.take()
        });
    }
}

/// A cell with loom's interface, which shows it where each access ends.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
