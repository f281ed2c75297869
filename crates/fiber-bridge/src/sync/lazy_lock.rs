//! A `LazyLock` is a [`OnceLock`] that brings its own initialiser.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::OnceLock;
use crate::context::shield;
use crate::wait_list::Monitor;

/// A value that is made at its first use. Its initialiser may wait, and other callers wait for it
/// without blocking their worker.
///
/// There is only one initialiser, so it runs under a [`shield`](crate::fiber::shield): a caller that
/// is cancelled does not take it from the others. Async code can await a [`OnceLock`] instead.
///
/// ```
/// use fiber_bridge::{fiber, sync::LazyLock};
///
/// static PORT: LazyLock<u16> = LazyLock::new(|| fiber::spawn(|| 8080).join().unwrap());
///
/// assert_eq!(LazyLock::get(&PORT), None);
/// assert_eq!(*PORT, 8080);
/// assert_eq!(LazyLock::force(&PORT), &8080);
/// ```
///
/// # Panics
///
/// As with std's, every use panics once the initialiser has.
pub struct LazyLock<T, F = fn() -> T> {
    value: OnceLock<T>,
    init: Monitor<Option<F>>,
}

impl<T, F: FnOnce() -> T> LazyLock<T, F> {
    /// Creates a value that `init` will make. [`force_mut`](Self::force_mut) has an example.
    pub const fn new(init: F) -> Self {
        Self { value: OnceLock::new(), init: Monitor::new(Some(init)) }
    }

    /// Returns the value, and makes it first if need be. A dereference does the same.
    /// [`LazyLock`] has an example.
    #[track_caller]
    pub fn force(this: &Self) -> &T {
        this.value.get_or_init(|| {
            let init = this.init.with(|init, _| init.take());
            shield(init.expect("LazyLock instance has previously been poisoned"))
        })
    }

    /// [`force`](Self::force) for a value that is to be changed.
    ///
    /// ```
    /// use fiber_bridge::sync::LazyLock;
    ///
    /// let mut names = LazyLock::new(|| vec!["Ada"]);
    /// assert_eq!(LazyLock::get_mut(&mut names), None);
    /// LazyLock::force_mut(&mut names).push("Grace");
    /// assert_eq!(names.len(), 2);
    /// ```
    #[track_caller]
    pub fn force_mut(this: &mut Self) -> &mut T {
        Self::force(this);
        Self::get_mut(this).expect("it has been made")
    }
}

impl<T, F> LazyLock<T, F> {
    /// The value, if it has been made. Never waits. [`LazyLock`] has an example.
    pub fn get(this: &Self) -> Option<&T> {
        this.value.get()
    }

    /// Borrows the value mutably, if it has been made. [`force_mut`](Self::force_mut) has an example.
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        this.value.get_mut()
    }
}

impl<T, F: FnOnce() -> T> Deref for LazyLock<T, F> {
    type Target = T;

    #[track_caller]
    fn deref(&self) -> &T {
        Self::force(self)
    }
}

impl<T, F: FnOnce() -> T> DerefMut for LazyLock<T, F> {
    #[track_caller]
    fn deref_mut(&mut self) -> &mut T {
        Self::force_mut(self)
    }
}

impl<T: Default> Default for LazyLock<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

// Poisoning is how a caller learns of a panic.
impl<T: RefUnwindSafe + UnwindSafe, F: UnwindSafe> RefUnwindSafe for LazyLock<T, F> {}

impl<T: fmt::Debug, F> fmt::Debug for LazyLock<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::get(self) {
            Some(value) => f.debug_tuple("LazyLock").field(value).finish(),
            None => f.write_str("LazyLock(<uninit>)"),
        }
    }
}
