//! What the shim is made of outside a model.

use std::hint;
pub(crate) use std::sync::atomic;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::Backoff;
use parking_lot::Condvar;
use parking_lot::lock_api::{self, RawMutex};

/// A lock that is held for a few instructions, and never across a wait.
pub(crate) type Mutex<T> = lock_api::Mutex<SpinLock, T>;

/// It keeps no record of waiters, so unlocking is a plain store: half the cost of a lock that parks.
pub(crate) struct SpinLock(AtomicBool);

// SAFETY: only the swap that finds it free takes it, and that acquires what `unlock` has released.
unsafe impl RawMutex for SpinLock {
    const INIT: Self = Self(AtomicBool::new(false));

    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}

impl SpinLock {
    /// Spins before each new try. They let the holder do several operations while it has the
    /// cache line, which is much faster than taking turns.
    const STAND_BACK: u32 = 24;
    /// Yielding does not help a holder that was preempted and has a lower priority. Sleeping does.
    const NAP: Duration = Duration::from_micros(50);

    #[cold]
    fn lock_contended(&self) {
        let backoff = Backoff::new();
        loop {
            if backoff.is_completed() {
                // Not `thread::sleep`, which libc hooks turn into a suspension.
                Condvar::new().wait_for(&mut parking_lot::Mutex::new(()).lock(), Self::NAP);
            } else {
                (0..Self::STAND_BACK).for_each(|_| hint::spin_loop());
                backoff.snooze();
            }
            if !self.0.load(Relaxed) && self.try_lock() {
                return;
            }
        }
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
