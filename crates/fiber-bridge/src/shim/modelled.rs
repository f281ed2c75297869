//! What the shim is made of under loom.
//!
//! Our locks have `const` constructors and loom's objects have none, so those are made on first
//! use. A model must use each atomic once before it starts another thread.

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
#[derive(Default)]
pub(crate) struct Mutex<T>(OnceLock<loom::sync::Mutex<()>>, parking_lot::Mutex<T>);

pub(crate) type InnerMutex<T> = Mutex<T>;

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
