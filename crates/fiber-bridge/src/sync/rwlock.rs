//! An `RwLock` admits many readers or one writer.
//!
//! This file has the lock and its two plain guards. `shares` decides who may have which, and
//! `upgradable` adds the third kind of guard.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::Mutex;
use super::deadline::{Deadline, timed};
use super::fast_path::cooperate;
use super::held::Held;
use super::shares::{Access, Reader, Shares};
use crate::context::{block_on, budget};

/// A lock for many readers or one writer, which may hold it across any wait.
///
/// Readers queue behind a waiting writer, and a writer behind waiting readers, so neither side
/// starves. A job that has a read guard gets another at once, since the writer waits for it
/// anyway. A panic does not poison the lock.
///
/// ```
/// use fiber_bridge::sync::RwLock;
///
/// let routes = RwLock::new(vec!["/"]);
/// routes.write().push("/health");
///
/// let (first, second) = (routes.read(), routes.read());
/// assert_eq!(first.len() + second.len(), 4);
/// assert!(routes.try_write().is_none());
/// ```
///
/// Readers share the value, so it must be `Sync`:
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// shared(fiber_bridge::sync::RwLock::new(std::cell::Cell::new(0)));
/// ```
///
/// A writer can move it out, so it must be `Send` as well:
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// let pinned_to_thread = std::sync::Mutex::new(0);
/// shared(fiber_bridge::sync::RwLock::new(pinned_to_thread.lock().unwrap()));
/// ```
pub struct RwLock<T: ?Sized> {
    pub(super) shares: Shares,
    pub(super) upgradable: Mutex<()>,
    pub(super) value: UnsafeCell<T>,
}

// SAFETY: other threads get `&T` together, which needs `Sync`, or `&mut T` alone, which needs `Send`.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// Creates an unlocked lock. [`RwLock`] has an example.
    pub const fn new(value: T) -> Self {
        Self { shares: Shares::new(), upgradable: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    /// Returns the value. [`get_mut`](Self::get_mut) has an example.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access. [`RwLock`] has an example.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        let reader = Reader::current();
        self.shares.acquire(Access::Read(reader));
        RwLockReadGuard(self, reader)
    }

    /// The future of [`read`](Self::read).
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses its place in the queue, and nothing else.
    pub async fn read_async(&self) -> RwLockReadGuard<'_, T> {
        RwLockReadGuard(self, self.shares.read_async().await)
    }

    /// Takes shared access if no writer holds the lock or waits for it.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let lock = fiber_bridge::sync::RwLock::new(0);
    /// let _writing = lock.write();
    /// assert!(lock.is_locked_exclusive() && lock.try_read().is_none());
    /// assert!(lock.try_read_for(Duration::from_millis(1)).is_none());
    /// assert!(lock.try_read_until(Instant::now()).is_none());
    /// ```
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        cooperate();
        self.read_now(Reader::current())
    }

    /// Waits for shared access for at most `timeout`. [`try_read`](Self::try_read) has an example.
    #[track_caller]
    pub fn try_read_for(&self, timeout: Duration) -> Option<RwLockReadGuard<'_, T>> {
        self.read_by(Deadline::after(timeout))
    }

    /// The future of [`try_read_for`](Self::try_read_for).
    pub async fn try_read_for_async(&self, timeout: Duration) -> Option<RwLockReadGuard<'_, T>> {
        self.read_by_async(Deadline::after(timeout)).await
    }

    /// Waits for shared access until `deadline`. [`try_read`](Self::try_read) has an example.
    #[track_caller]
    pub fn try_read_until(&self, deadline: Instant) -> Option<RwLockReadGuard<'_, T>> {
        self.read_by(Deadline::at(deadline))
    }

    /// The future of [`try_read_until`](Self::try_read_until).
    pub async fn try_read_until_async(&self, deadline: Instant) -> Option<RwLockReadGuard<'_, T>> {
        self.read_by_async(Deadline::at(deadline)).await
    }

    /// [`read`](Self::read) that goes past a waiting writer whenever anybody has a read guard.
    ///
    /// `read` does that only for the job that took the guard. This also serves one that was given
    /// it, and may starve the writer.
    ///
    /// ```
    /// let lock = fiber_bridge::sync::RwLock::new(2);
    /// let outer = lock.read();
    /// assert_eq!(*outer + *lock.read_recursive() + *lock.try_read_recursive().unwrap(), 6);
    /// ```
    #[track_caller]
    pub fn read_recursive(&self) -> RwLockReadGuard<'_, T> {
        match self.try_read_recursive() {
            Some(guard) => guard,
            None => self.read(),
        }
    }

    /// The future of [`read_recursive`](Self::read_recursive).
    pub async fn read_recursive_async(&self) -> RwLockReadGuard<'_, T> {
        budget::consume().await;
        let reader = Reader::awaiting().await;
        if self.shares.take_recursive(reader) {
            return RwLockReadGuard(self, reader);
        }
        self.read_async().await
    }

    /// [`read_recursive`](Self::read_recursive) that gives `None` in place of waiting.
    /// [`read_recursive`](Self::read_recursive) has an example.
    pub fn try_read_recursive(&self) -> Option<RwLockReadGuard<'_, T>> {
        cooperate();
        let reader = Reader::current();
        self.shares.take_recursive(reader).then(|| RwLockReadGuard(self, reader))
    }

    /// Waits for exclusive access. [`RwLock`] has an example.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.shares.acquire(Access::Write);
        RwLockWriteGuard(self)
    }

    /// The future of [`write`](Self::write).
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses its place in the queue, and lets in the readers that it held back.
    pub async fn write_async(&self) -> RwLockWriteGuard<'_, T> {
        self.shares.acquire_async(Access::Write).await;
        RwLockWriteGuard(self)
    }

    /// Takes exclusive access if that needs no wait. [`RwLock`] has an example.
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        let acquired = self.shares.try_acquire(Access::Write);
        acquired.then(|| RwLockWriteGuard(self))
    }

    timed! {
        /// Waits for exclusive access for at most `timeout`.
        ///
        /// ```
        /// let lock = fiber_bridge::sync::RwLock::new(0);
        /// let _reading = lock.read();
        /// assert!(lock.is_locked() && lock.try_write_for(std::time::Duration::from_millis(1)).is_none());
        /// ```
        fn try_write_for, try_write_for_async, try_write_until, try_write_until_async(&Self)
            -> Option<RwLockWriteGuard<'_, T>> = write_by;
    }

    /// Whether anybody holds the lock at this moment.
    /// [`try_write_for`](Self::try_write_for) has an example.
    pub fn is_locked(&self) -> bool {
        self.shares.is_locked()
    }

    /// Whether a writer holds the lock at this moment. [`try_read`](Self::try_read) has an example.
    pub fn is_locked_exclusive(&self) -> bool {
        self.shares.is_locked_exclusive()
    }

    /// Borrows the value, which takes no locking.
    ///
    /// ```
    /// let mut lock = fiber_bridge::sync::RwLock::new(1);
    /// *lock.get_mut() += 1;
    /// assert_eq!(lock.into_inner(), 2);
    /// ```
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    async fn write_by(&self, deadline: Deadline) -> Option<RwLockWriteGuard<'_, T>> {
        self.shares.acquire_by(Access::Write, deadline).await.then(|| RwLockWriteGuard(self))
    }

    fn read_now(&self, reader: Reader) -> Option<RwLockReadGuard<'_, T>> {
        self.shares.take(Access::Read(reader)).then(|| RwLockReadGuard(self, reader))
    }

    #[track_caller]
    fn read_by(&self, deadline: Deadline) -> Option<RwLockReadGuard<'_, T>> {
        let reader = Reader::current();
        let acquired = block_on(self.shares.acquire_by(Access::Read(reader), deadline));
        acquired.then(|| RwLockReadGuard(self, reader))
    }

    async fn read_by_async(&self, deadline: Deadline) -> Option<RwLockReadGuard<'_, T>> {
        let reader = Reader::awaiting().await;
        deadline.limit(self.read_async()).await.or_else(|| self.read_now(reader))
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::format::debug_lock(f, "RwLock", self.read_now(Reader::current()))
    }
}

/// Shared access to the value of an [`RwLock`], until this is dropped.
/// [`RwLockWriteGuard::downgrade`] has an example.
///
/// ```compile_fail,E0594
/// *fiber_bridge::sync::RwLock::new(0).read() = 1;
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RwLockReadGuard<'a, T: ?Sized>(pub(super) &'a RwLock<T>, pub(super) Reader);

impl<'a, T: ?Sized> RwLockReadGuard<'a, T> {
    pub(super) fn into_held(self) -> Held<'a> {
        let guard = mem::ManuallyDrop::new(self);
        Held::RwLock(&guard.0.shares, Access::Read(guard.1))
    }
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds a share, and a writer needs them all.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.shares.release(Access::Read(self.1), None);
    }
}

/// Exclusive access to the value of an [`RwLock`], until this is dropped.
/// [`RwLockWriteGuard::downgrade`] has an example.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RwLockWriteGuard<'a, T: ?Sized>(pub(super) &'a RwLock<T>);

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns exclusive access into shared access, with no other writer in between.
    ///
    /// ```
    /// use fiber_bridge::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
    ///
    /// let version = RwLock::new(1);
    /// let mut writing = version.write();
    /// *writing += 1;
    /// let reading: RwLockReadGuard<_> = RwLockWriteGuard::downgrade(writing);
    /// assert_eq!((*reading, *version.read()), (2, 2));
    /// ```
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        let (lock, reader) = (guard.0, Reader::current());
        mem::forget(guard);
        lock.shares.release(Access::Write, Some(Access::Read(reader)));
        RwLockReadGuard(lock, reader)
    }

    pub(super) fn into_held(self) -> Held<'a> {
        Held::RwLock(&mem::ManuallyDrop::new(self).0.shares, Access::Write)
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds every share, so there is no other guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.shares.release(Access::Write, None);
    }
}

super::format::format_as_value!(RwLockReadGuard);
super::format::format_as_value!(RwLockWriteGuard);
