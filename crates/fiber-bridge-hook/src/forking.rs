//! What a `fork` means for the hooks. The child has none of the parent's waiters or threads, and
//! may start a runtime of its own.

use std::cell::{Cell, UnsafeCell};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fiber_bridge::interpose;

thread_local!(static JUST_FORKED: Cell<bool> = const { Cell::new(false) });

static IS_CHILD: AtomicBool = AtomicBool::new(false);

pub(crate) extern "C" fn in_parent() {
    JUST_FORKED.set(interpose::is_enabled());
}

pub(crate) fn in_child() {
    IS_CHILD.store(true, Relaxed);
}

#[cfg(panic = "unwind")]
pub(crate) fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// Whether this fiber has forked with its hooks on since this was last asked.
pub(crate) fn take_just_forked() -> bool {
    JUST_FORKED.take()
}

/// A static that a child starts anew, since a thread that it lacks may hold a lock in there.
pub(crate) struct PerProcess<T>(UnsafeCell<T>);

// SAFETY: it is shared as `T` is, but for a moment when there is one thread.
unsafe impl<T: Sync> Sync for PerProcess<T> {}

impl<T> PerProcess<T> {
    pub(crate) const fn new(value: T) -> Self {
        PerProcess(UnsafeCell::new(value))
    }

    /// Replaces the value, and leaks the parent's.
    ///
    /// # Safety
    ///
    /// The caller must be the only thread of a new child, and must not be using the value.
    pub(crate) unsafe fn renew(&self, value: T) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.get().write(value) };
    }
}

impl<T> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: by the terms of `renew`.
        unsafe { &*self.0.get() }
    }
}
