//! Atomics, cells and locks for the state machines that loom checks: the real ones, or loom's under
//! `--cfg fiber_bridge_loom`.

#[cfg(fiber_bridge_loom)]
pub(crate) use self::modelled::*;
#[cfg(not(fiber_bridge_loom))]
pub(crate) use self::real::*;

#[cfg(not(fiber_bridge_loom))]
mod real {
    pub(crate) use std::sync::atomic;

    pub(crate) use parking_lot::{Mutex, MutexGuard};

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
}

/// Our locks have `const` constructors and loom's objects have none, so those are made on first
/// use. A model must use each atomic once before it starts another thread.
#[cfg(fiber_bridge_loom)]
mod modelled {
    use std::ops::{Deref, DerefMut};
    use std::sync::OnceLock;

    pub(crate) use loom::cell::UnsafeCell;

    pub(crate) mod atomic {
        pub(crate) use loom::sync::atomic::{Ordering, fence};

        pub(crate) use super::AtomicUsize;
    }

    pub(crate) struct AtomicUsize(usize, OnceLock<loom::sync::atomic::AtomicUsize>);

    impl AtomicUsize {
        pub(crate) const fn new(value: usize) -> Self {
            Self(value, OnceLock::new())
        }
    }

    impl Deref for AtomicUsize {
        type Target = loom::sync::atomic::AtomicUsize;

        fn deref(&self) -> &Self::Target {
            self.1.get_or_init(|| self.0.into())
        }
    }

    /// Loom's lock decides who goes next. The real one only holds the value.
    pub(crate) struct Mutex<T>(OnceLock<loom::sync::Mutex<()>>, parking_lot::Mutex<T>);

    pub(crate) struct MutexGuard<'a, T> {
        value: parking_lot::MutexGuard<'a, T>,
        _turn: loom::sync::MutexGuard<'a, ()>,
    }

    impl<T> Mutex<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self(OnceLock::new(), parking_lot::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            let _turn = self.0.get_or_init(Default::default).lock().unwrap();
            MutexGuard { value: self.1.lock(), _turn }
        }

        /// Waits, so that a caller's spinning adds no states to the model.
        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            Some(self.lock())
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.value
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.value
        }
    }
}
