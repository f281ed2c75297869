//! A `Mutex` is a value behind one permit, which its guard holds.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::deadline::{Deadline, timed};
use super::held::Held;
use super::permits::Permits;
use crate::context::shield;

/// A lock that fibers, tasks and threads can share, and hold across any wait.
///
/// It is neither reentrant nor poisoned by a panic. A newcomer may take a free lock ahead of those
/// that wait, but a waiter that has been overtaken a few times has the lock reserved.
///
/// ```
/// use fiber_bridge::{fiber, sync::Mutex, task};
///
/// static HITS: Mutex<u32> = Mutex::new(0);
///
/// let fiber = fiber::spawn(|| *HITS.lock() += 1);
/// let task = task::spawn(async { *HITS.lock_async().await += 1 });
/// fiber.join().unwrap();
/// task.join().unwrap();
/// assert_eq!(*HITS.lock(), 2);
/// ```
///
/// Sharing a mutex lets other threads reach the value, so that must be `Send`:
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// shared(fiber_bridge::sync::Mutex::new(std::rc::Rc::new(0)));
/// ```
pub struct Mutex<T: ?Sized> {
    permits: Permits,
    value: UnsafeCell<T>,
}

// SAFETY: there is one permit, so one thread at a time reaches the value, as if it had been sent.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// Creates an unlocked mutex. [`Mutex`] has an example.
    pub const fn new(value: T) -> Self {
        Self { permits: Permits::mutex(), value: UnsafeCell::new(value) }
    }

    /// Returns the value. [`get_mut`](Self::get_mut) has an example.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. [`Mutex`] has an example.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.permits.acquire(1);
        self.guard()
    }

    /// The future of [`lock`](Self::lock).
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses its place in the queue, and nothing else.
    pub async fn lock_async(&self) -> MutexGuard<'_, T> {
        self.permits.acquire_async(1).await;
        self.guard()
    }

    /// Takes the lock if that needs no wait.
    ///
    /// ```
    /// let mutex = fiber_bridge::sync::Mutex::new(0);
    /// let guard = mutex.try_lock().unwrap();
    /// assert!(mutex.is_locked() && mutex.try_lock().is_none());
    /// ```
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.permits.try_acquire(1).then(|| self.guard())
    }

    timed! {
        /// Waits for the lock for at most `timeout`.
        ///
        /// ```
        /// let mutex = fiber_bridge::sync::Mutex::new(0);
        /// let _guard = mutex.lock();
        /// assert!(mutex.try_lock_for(std::time::Duration::from_millis(1)).is_none());
        /// ```
        fn try_lock_for, try_lock_for_async, try_lock_until, try_lock_until_async(&Self)
            -> Option<MutexGuard<'_, T>> = lock_by;
    }

    /// Whether somebody holds the lock, or has it reserved, at this moment.
    /// [`try_lock`](Self::try_lock) has an example.
    pub fn is_locked(&self) -> bool {
        self.permits.available() == 0
    }

    /// Borrows the value, which takes no locking.
    ///
    /// ```
    /// let mut mutex = fiber_bridge::sync::Mutex::new(1);
    /// *mutex.get_mut() += 1;
    /// assert_eq!(mutex.into_inner(), 2);
    /// ```
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// [`try_lock`](Self::try_lock) that never lets other jobs run.
    pub(super) fn lock_now(&self) -> Option<MutexGuard<'_, T>> {
        self.permits.take(1).then(|| self.guard())
    }

    pub(super) async fn lock_by(&self, deadline: Deadline) -> Option<MutexGuard<'_, T>> {
        self.permits.acquire_by(1, deadline).await.then(|| self.guard())
    }

    /// The caller has just taken the permit.
    fn guard(&self) -> MutexGuard<'_, T> {
        MutexGuard { mutex: self, held: true, access: PhantomData }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::format::debug_lock(f, "Mutex", self.lock_now())
    }
}

/// Access to the value of a [`Mutex`], which is unlocked when this is dropped.
/// [`MutexGuard::unlocked`] has an example.
///
/// A guard may move to another thread. It can be shared only if the value can:
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// shared(fiber_bridge::sync::Mutex::new(std::cell::Cell::new(0)).lock());
/// ```
///
/// No borrow of the value outlives it:
///
/// ```compile_fail,E0505
/// let mutex = fiber_bridge::sync::Mutex::new(0);
/// let guard = mutex.lock();
/// let value = &*guard;
/// drop(guard);
/// assert_eq!(*value, 0);
/// ```
#[must_use = "the mutex is unlocked as soon as the guard is dropped"]
pub struct MutexGuard<'a, T: ?Sized> {
    mutex: &'a Mutex<T>,
    /// False inside [`Self::unlocked`], and after it if locking again panicked, as any wait may in
    /// an async task that finds no stack.
    held: bool,
    /// Makes the guard `Sync` only if `T` is.
    access: PhantomData<&'a mut T>,
}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// The mutex that this guard locks. [`unlocked`](Self::unlocked) has an example.
    pub fn mutex(guard: &Self) -> &'a Mutex<T> {
        guard.mutex
    }

    /// Unlocks the mutex while `f` runs.
    ///
    /// It is locked again even if `f` unwinds, and cancellation does not interrupt that wait.
    ///
    /// ```
    /// use fiber_bridge::sync::{Mutex, MutexGuard};
    ///
    /// let total = Mutex::new(1);
    /// let mut guard = total.lock();
    /// MutexGuard::unlocked(&mut guard, || *total.lock() += 1);
    /// assert!(*guard == 2 && MutexGuard::mutex(&guard).is_locked());
    /// ```
    pub fn unlocked<R>(guard: &mut Self, f: impl FnOnce() -> R) -> R {
        let _unlocked = Unlocked::new(guard);
        f()
    }

    /// Lets those who are waiting for the mutex have it first, and locks it again. Cancellation does
    /// not interrupt that wait.
    ///
    /// ```
    /// use fiber_bridge::{fiber, sync::{Mutex, MutexGuard}};
    ///
    /// static DONE: Mutex<bool> = Mutex::new(false);
    ///
    /// let mut done = DONE.lock();
    /// let other = fiber::spawn(|| *DONE.lock() = true);
    /// while !*done {
    ///     MutexGuard::bump(&mut done);
    /// }
    /// assert!(other.join().is_ok());
    /// ```
    #[track_caller]
    pub fn bump(guard: &mut Self) {
        guard.assert_held();
        guard.mutex.permits.bump();
    }

    pub(super) fn into_held(mut self) -> Held<'a> {
        self.assert_held();
        self.held = false;
        Held::Mutex(&self.mutex.permits)
    }

    fn assert_held(&self) {
        assert!(self.held, "this guard failed to lock its mutex again");
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.assert_held();
        // SAFETY: this guard holds the only permit, and keeps it while it is borrowed.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.assert_held();
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.held {
            self.mutex.permits.release(1);
        }
    }
}

super::format::format_as_value!(MutexGuard);

/// A guard whose mutex is unlocked until this is dropped.
pub(super) struct Unlocked<'g, 'a, T: ?Sized>(&'g mut MutexGuard<'a, T>);

impl<'g, 'a, T: ?Sized> Unlocked<'g, 'a, T> {
    pub(super) fn new(guard: &'g mut MutexGuard<'a, T>) -> Self {
        guard.assert_held();
        guard.held = false;
        guard.mutex.permits.release(1);
        Self(guard)
    }
}

impl<T: ?Sized> Drop for Unlocked<'_, '_, T> {
    fn drop(&mut self) {
        shield(|| self.0.mutex.permits.acquire(1));
        self.0.held = true;
    }
}
