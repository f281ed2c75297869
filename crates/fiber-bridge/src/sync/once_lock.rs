//! A value that is made once, by code that may wait.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::blocking::Deadline;
use super::caller::Caller;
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
    /// Creates an empty cell.
    pub const fn new() -> Self {
        Self {
            value: std::sync::OnceLock::new(),
            initializing: Mutex::new(()),
            inside: Monitor::new(None),
            filled: Latch::new(1),
        }
    }

    /// The value, if there is one yet. Never waits.
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Borrows the value mutably, if there is one.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Fills the cell. Waits for an initialiser that is running.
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

    /// Returns the value, which `init` makes if there is none.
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

    /// [`wait`](Self::wait) for at most `timeout`.
    #[track_caller]
    pub fn wait_for(&self, timeout: Duration) -> Option<&T> {
        block_on(self.wait_for_async(timeout))
    }

    /// The future of [`wait_for`](Self::wait_for).
    pub async fn wait_for_async(&self, timeout: Duration) -> Option<&T> {
        Deadline::after(timeout).limit(self.wait_async()).await;
        self.get()
    }

    /// [`wait`](Self::wait) until `deadline`.
    #[track_caller]
    pub fn wait_until(&self, deadline: Instant) -> Option<&T> {
        block_on(self.wait_until_async(deadline))
    }

    /// The future of [`wait_until`](Self::wait_until).
    pub async fn wait_until_async(&self, deadline: Instant) -> Option<&T> {
        Deadline::at(deadline).limit(self.wait_async()).await;
        self.get()
    }

    /// Empties the cell.
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }

    /// Returns the value, if there is one.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    /// Runs a part of the initialiser.
    fn enter<R>(&self, part: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a Monitor<Option<Caller>>);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.with(|inside, _| *inside = None);
            }
        }

        let job = Caller::current();
        self.inside.with(|inside, _| *inside = Some(job));
        let _leave = Leave(&self.inside);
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

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
