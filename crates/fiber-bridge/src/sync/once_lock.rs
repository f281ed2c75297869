//! A `OnceLock` lets its initialisers in one at a time, and they may wait.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::pin;

use super::caller::Caller;
use super::deadline::{Deadline, timed};
use super::{Latch, Mutex};
use crate::context::{block_on, budget};
use crate::wait_list::Monitor;

/// A cell that is written once. Its initialiser may wait, and other callers wait for it without
/// blocking their worker.
///
/// One initialiser runs at a time. If it fails, panics or is cancelled, the next caller's runs.
/// An initialiser that sets, initialises or waits for its own cell panics.
///
/// ```
/// use fiber_bridge::{fiber, sync::OnceLock};
///
/// static PORT: OnceLock<u16> = OnceLock::new();
///
/// let port = PORT.get_or_init(|| fiber::spawn(|| 8080).join().unwrap());
/// assert_eq!(*port, 8080);
/// assert_eq!(PORT.set(80), Err(80));
/// ```
pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    initializing: Mutex<()>,
    /// The job that is inside the initialiser, or inside a poll of it, at this moment.
    inside: Monitor<Option<Caller>>,
    filled: Latch,
}

impl<T> OnceLock<T> {
    /// Creates an empty cell. [`OnceLock`] has an example.
    pub const fn new() -> Self {
        Self {
            value: std::sync::OnceLock::new(),
            initializing: Mutex::new(()),
            inside: Monitor::new(None),
            filled: Latch::new(1),
        }
    }

    /// The value, if there is one yet. Never waits.
    /// [`get_or_try_init`](Self::get_or_try_init) has an example.
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Borrows the value mutably, if there is one. [`take`](Self::take) has an example.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Fills the cell. Waits for an initialiser that is running. [`OnceLock`] has an example.
    ///
    /// # Errors
    ///
    /// Gives `value` back if the cell is full.
    #[track_caller]
    pub fn set(&self, value: T) -> Result<(), T> {
        block_on(self.set_async(value))
    }

    /// The future of [`set`](Self::set).
    pub async fn set_async(&self, value: T) -> Result<(), T> {
        self.assert_outside();
        let _guard = self.initializing.lock_async().await;
        if self.get().is_some() {
            return Err(value);
        }
        self.fill(value);
        Ok(())
    }

    /// Returns the value, which `init` makes if there is none. [`OnceLock`] has an example.
    #[track_caller]
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<T, Infallible>(init()));
        value
    }

    /// The future of [`get_or_init`](Self::get_or_init).
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the initialiser, and lets the next caller try.
    pub async fn get_or_init_async<F: Future<Output = T>>(&self, init: impl FnOnce() -> F) -> &T {
        let init = || async { Ok::<T, Infallible>(init().await) };
        let Ok(value) = self.get_or_try_init_async(init).await;
        value
    }

    /// [`get_or_init`](Self::get_or_init) with an initialiser that may fail.
    ///
    /// ```
    /// let port = fiber_bridge::sync::OnceLock::<u16>::new();
    /// assert!(port.get_or_try_init(|| "http".parse()).is_err());
    /// assert_eq!(port.get(), None);
    /// assert_eq!(port.get_or_try_init(|| "80".parse()), Ok(&80));
    /// ```
    ///
    /// # Errors
    ///
    /// That of `init`. The cell stays empty.
    #[track_caller]
    pub fn get_or_try_init<E>(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        self.assert_outside();
        let _guard = self.initializing.lock();
        self.get().map_or_else(|| Ok(self.fill(self.enter(init)?)), Ok)
    }

    /// The future of [`get_or_try_init`](Self::get_or_try_init).
    pub async fn get_or_try_init_async<E, F: Future<Output = Result<T, E>>>(
        &self,
        init: impl FnOnce() -> F,
    ) -> Result<&T, E> {
        budget::consume().await;
        if let Some(value) = self.get() {
            return Ok(value);
        }
        self.assert_outside();
        let _guard = self.initializing.lock_async().await;
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let mut init = pin!(self.enter(init));
        Ok(self.fill(poll_fn(|cx| self.enter(|| init.as_mut().poll(cx))).await?))
    }

    /// Waits until somebody else has filled the cell.
    ///
    /// ```
    /// use fiber_bridge::{fiber, sync::OnceLock};
    ///
    /// static LEADER: OnceLock<&str> = OnceLock::new();
    ///
    /// assert_eq!(LEADER.wait_for(std::time::Duration::from_millis(1)), None);
    /// fiber::spawn(|| LEADER.set("north"));
    /// assert_eq!(*LEADER.wait(), "north");
    /// ```
    #[track_caller]
    pub fn wait(&self) -> &T {
        block_on(self.wait_async())
    }

    /// The future of [`wait`](Self::wait).
    pub async fn wait_async(&self) -> &T {
        budget::consume().await;
        if self.get().is_none() {
            self.assert_outside();
            self.filled.wait_async().await;
        }
        self.get().expect("the latch opens after the cell is full")
    }

    timed! {
        /// [`wait`](Self::wait) for at most `timeout`. [`wait`](Self::wait) has an example.
        fn wait_for, wait_for_async, wait_until, wait_until_async(&Self)
            -> Option<&T> = wait_by;
    }

    /// Empties the cell.
    ///
    /// ```
    /// let mut cell = fiber_bridge::sync::OnceLock::from(1);
    /// *cell.get_mut().unwrap() += 1;
    /// assert_eq!(cell.take(), Some(2));
    /// assert_eq!(cell.into_inner(), None);
    /// ```
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }

    /// Returns the value, if there is one. [`take`](Self::take) has an example.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    async fn wait_by(&self, deadline: Deadline) -> Option<&T> {
        deadline.limit(self.wait_async()).await;
        self.get()
    }

    /// Runs a part of the initialiser.
    fn enter<R>(&self, part: impl FnOnce() -> R) -> R {
        let job = Caller::current();
        self.inside.with(|inside, _| *inside = Some(job));
        scopeguard::defer!(self.inside.with(|inside, _| *inside = None));
        part()
    }

    #[track_caller]
    fn assert_outside(&self) {
        let reentrant =
            self.inside.with(|inside, _| *inside).is_some_and(|it| it == Caller::current());
        assert!(!reentrant, "reentrant initialisation: the initialiser would wait for itself");
    }

    /// The caller is the only initialiser, and has seen the cell empty.
    fn fill(&self, value: T) -> &T {
        let value = self.value.get_or_init(|| value);
        self.filled.count_down();
        value
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        let cell = Self::new();
        cell.fill(value);
        cell
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        self.get().cloned().map_or_else(Self::new, Self::from)
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

// An initialiser that panics leaves the cell empty.
impl<T: RefUnwindSafe + UnwindSafe> RefUnwindSafe for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
