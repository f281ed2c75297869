//! A fiber-local has the shorthands that `thread_local!` has for `Cell` and `RefCell`.

#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};

use super::LocalKey;

/// What [`fiber_local!`](crate::fiber_local) declares. The name tells it from the `LocalKey` of std or
/// of tokio, where a program has those too.
///
/// ```
/// use fiber_bridge::{FiberLocal, fiber_local};
///
/// fiber_local!(static USER: &'static str = "nobody");
///
/// assert_eq!(FiberLocal::scope(&USER, "ada", || USER.with(|user| *user)), "ada");
/// ```
pub type FiberLocal<T> = LocalKey<T>;

impl<T> LocalKey<Cell<T>> {
    /// Returns a copy of this job's value.
    ///
    /// ```
    /// fiber_bridge::fiber_local!(static DEPTH: std::cell::Cell<u32> = 0.into());
    ///
    /// DEPTH.set(1);
    /// assert_eq!((DEPTH.replace(2), DEPTH.take(), DEPTH.get()), (1, 2, 0));
    /// ```
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Sets this job's value. [`get`](Self::get) has an example.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }

    /// Sets this job's value, and returns the old one. [`get`](Self::get) has an example.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Takes this job's value, and leaves the default. [`get`](Self::get) has an example.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }
}

impl<T> LocalKey<RefCell<T>> {
    /// Calls `f` with this job's value. Panics if that is mutably borrowed.
    ///
    /// ```
    /// fiber_bridge::fiber_local!(static PATH: std::cell::RefCell<String> = Default::default());
    ///
    /// PATH.set("/".into());
    /// PATH.with_borrow_mut(|path| path.push_str("home"));
    /// assert_eq!(PATH.with_borrow(String::len), 5);
    /// assert_eq!(PATH.replace("/tmp".into()), "/home");
    /// assert_eq!(PATH.take(), "/tmp");
    /// ```
    #[track_caller]
    pub fn with_borrow<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with this job's value. Panics if that is borrowed.
    /// [`with_borrow`](Self::with_borrow) has an example.
    #[track_caller]
    pub fn with_borrow_mut<R>(&'static self, f: impl FnOnce(&mut T) -> R) -> R {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets this job's value. Panics if that is borrowed.
    /// [`with_borrow`](Self::with_borrow) has an example.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.replace(value);
    }

    /// Sets this job's value, and returns the old one. Panics if that is borrowed.
    /// [`with_borrow`](Self::with_borrow) has an example.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Takes this job's value, and leaves the default. Panics if that is borrowed.
    /// [`with_borrow`](Self::with_borrow) has an example.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }
}
