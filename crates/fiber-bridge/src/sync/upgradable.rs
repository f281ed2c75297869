//! An upgradable guard has shared access, which can become exclusive with no other writer in
//! between.
//!
//! An upgradable reader takes more than half of the shares, so there is only one. Those that want to
//! be next queue at a mutex, since in the lock's own queue they would hold back plain readers.

use std::ops::Deref;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::deadline::Deadline;
use super::shares::{Access, Reader};
use super::{MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use crate::context::block_on;

type Guard<'a, T> = RwLockUpgradableReadGuard<'a, T>;

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access that excludes writers and other upgradable readers.
    /// [`RwLockUpgradableReadGuard`] has an example.
    #[track_caller]
    pub fn upgradable_read(&self) -> RwLockUpgradableReadGuard<'_, T> {
        let (gate, reader) = (self.upgradable.lock(), Reader::current());
        self.shares.acquire(Access::Upgradable(reader));
        Guard { lock: self, reader, gate: Some(gate) }
    }

    /// The future of [`upgradable_read`](Self::upgradable_read).
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses its place in the queue, and nothing else.
    pub async fn upgradable_read_async(&self) -> RwLockUpgradableReadGuard<'_, T> {
        let guard = self.upgradable_by(Reader::awaiting().await, Deadline::NEVER).await;
        guard.expect("there was no deadline")
    }

    /// Takes upgradable access if that needs no wait.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let lock = fiber_bridge::sync::RwLock::new(0);
    /// let _only = lock.try_upgradable_read().unwrap();
    /// assert!(lock.try_upgradable_read_for(Duration::from_millis(1)).is_none());
    /// assert!(lock.try_upgradable_read_until(Instant::now()).is_none());
    /// ```
    pub fn try_upgradable_read(&self) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        let (gate, reader) = (self.upgradable.try_lock()?, Reader::current());
        let acquired = self.shares.take(Access::Upgradable(reader));
        acquired.then(|| Guard { lock: self, reader, gate: Some(gate) })
    }

    /// Waits for upgradable access for at most `timeout`.
    /// [`try_upgradable_read`](Self::try_upgradable_read) has an example.
    #[track_caller]
    pub fn try_upgradable_read_for(
        &self,
        timeout: Duration,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        block_on(self.upgradable_by(Reader::current(), Deadline::after(timeout)))
    }

    /// The future of [`try_upgradable_read_for`](Self::try_upgradable_read_for).
    pub async fn try_upgradable_read_for_async(
        &self,
        timeout: Duration,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        self.upgradable_by(Reader::awaiting().await, Deadline::after(timeout)).await
    }

    /// Waits for upgradable access until `deadline`.
    /// [`try_upgradable_read`](Self::try_upgradable_read) has an example.
    #[track_caller]
    pub fn try_upgradable_read_until(
        &self,
        deadline: Instant,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        block_on(self.upgradable_by(Reader::current(), Deadline::at(deadline)))
    }

    /// The future of [`try_upgradable_read_until`](Self::try_upgradable_read_until).
    pub async fn try_upgradable_read_until_async(
        &self,
        deadline: Instant,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        self.upgradable_by(Reader::awaiting().await, Deadline::at(deadline)).await
    }

    async fn upgradable_by(&self, reader: Reader, deadline: Deadline) -> Option<Guard<'_, T>> {
        let gate = self.upgradable.lock_by(deadline).await?;
        let acquired = self.shares.acquire_by(Access::Upgradable(reader), deadline).await;
        acquired.then(|| Guard { lock: self, reader, gate: Some(gate) })
    }
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns exclusive access into upgradable access, with no other writer in between.
    /// [`RwLockUpgradableReadGuard::with_upgraded`] has an example.
    pub fn downgrade_to_upgradable(guard: Self) -> RwLockUpgradableReadGuard<'a, T> {
        let (lock, reader) = (guard.0, Reader::current());
        let gate = lock.upgradable.lock_now();
        mem::forget(guard);
        lock.shares.release(Access::Write, Some(Access::Upgradable(reader)));
        Guard { lock, reader, gate }
    }
}

/// Shared access to the value of an [`RwLock`], with the right to become its next writer.
///
/// ```
/// use fiber_bridge::sync::{RwLock, RwLockUpgradableReadGuard};
///
/// let names = RwLock::new(vec!["Ada"]);
/// let known = names.upgradable_read();
/// assert!(names.try_read().is_some());
/// if !known.contains(&"Grace") {
///     RwLockUpgradableReadGuard::upgrade(known).push("Grace");
/// }
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RwLockUpgradableReadGuard<'a, T: ?Sized> {
    lock: &'a RwLock<T>,
    reader: Reader,
    /// It only keeps others out of the lock's queue, so a writer that downgrades can do without.
    gate: Option<MutexGuard<'a, ()>>,
}

impl<'a, T: ?Sized> RwLockUpgradableReadGuard<'a, T> {
    /// Waits until the other readers have left, and takes exclusive access. New ones are held back.
    /// [`RwLockUpgradableReadGuard`] has an example.
    #[track_caller]
    pub fn upgrade(guard: Self) -> RwLockWriteGuard<'a, T> {
        guard.lock.shares.acquire(Access::Upgrade(guard.reader));
        RwLockWriteGuard(guard.into_lock())
    }

    /// The future of [`upgrade`](Self::upgrade).
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the guard.
    pub async fn upgrade_async(guard: Self) -> RwLockWriteGuard<'a, T> {
        guard.lock.shares.acquire_async(Access::Upgrade(guard.reader)).await;
        RwLockWriteGuard(guard.into_lock())
    }

    /// Takes exclusive access if there is no other reader.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use fiber_bridge::sync::{RwLock, RwLockUpgradableReadGuard as Guard};
    ///
    /// let lock = RwLock::new(0);
    /// let (guard, reader) = (lock.upgradable_read(), lock.read());
    /// let guard = Guard::try_upgrade(guard).unwrap_err();
    /// let guard = Guard::try_upgrade_for(guard, Duration::from_millis(1)).unwrap_err();
    /// drop(reader);
    /// assert!(Guard::try_upgrade_until(guard, Instant::now()).is_ok());
    /// ```
    ///
    /// # Errors
    ///
    /// Gives the guard back if there is one. So do the forms with a limit, when that has passed.
    pub fn try_upgrade(guard: Self) -> Result<RwLockWriteGuard<'a, T>, Self> {
        let upgraded = guard.lock.shares.try_acquire(Access::Upgrade(guard.reader));
        if upgraded { Ok(RwLockWriteGuard(guard.into_lock())) } else { Err(guard) }
    }

    /// [`upgrade`](Self::upgrade) that waits for at most `timeout`.
    /// [`try_upgrade`](Self::try_upgrade) has an example.
    #[track_caller]
    pub fn try_upgrade_for(
        guard: Self,
        timeout: Duration,
    ) -> Result<RwLockWriteGuard<'a, T>, Self> {
        block_on(guard.upgrade_by(Deadline::after(timeout)))
    }

    /// The future of [`try_upgrade_for`](Self::try_upgrade_for).
    pub async fn try_upgrade_for_async(
        guard: Self,
        timeout: Duration,
    ) -> Result<RwLockWriteGuard<'a, T>, Self> {
        guard.upgrade_by(Deadline::after(timeout)).await
    }

    /// [`upgrade`](Self::upgrade) that waits until `deadline`.
    /// [`try_upgrade`](Self::try_upgrade) has an example.
    #[track_caller]
    pub fn try_upgrade_until(
        guard: Self,
        deadline: Instant,
    ) -> Result<RwLockWriteGuard<'a, T>, Self> {
        block_on(guard.upgrade_by(Deadline::at(deadline)))
    }

    /// The future of [`try_upgrade_until`](Self::try_upgrade_until).
    pub async fn try_upgrade_until_async(
        guard: Self,
        deadline: Instant,
    ) -> Result<RwLockWriteGuard<'a, T>, Self> {
        guard.upgrade_by(Deadline::at(deadline)).await
    }

    /// Upgrades for as long as `f` runs.
    ///
    /// ```
    /// use fiber_bridge::sync::{RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard};
    ///
    /// let version = RwLock::new(1);
    /// let mut guard = RwLockWriteGuard::downgrade_to_upgradable(version.write());
    /// guard.with_upgraded(|version| *version += 1);
    /// assert_eq!(*RwLockUpgradableReadGuard::downgrade(guard), 2);
    /// ```
    #[track_caller]
    pub fn with_upgraded<R>(&mut self, f: impl FnOnce(&mut T) -> R) -> R {
        let (shares, reader) = (&self.lock.shares, self.reader);
        shares.acquire(Access::Upgrade(reader));
        scopeguard::defer!(shares.release(Access::Write, Some(Access::Upgradable(reader))));
        // SAFETY: every share is ours until `f` has ended, and this guard is borrowed exclusively.
        f(unsafe { &mut *self.lock.value.get() })
    }

    /// Gives up the right to upgrade, and goes on reading.
    /// [`with_upgraded`](Self::with_upgraded) has an example.
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        let reader = guard.reader;
        guard.lock.shares.release(Access::Upgradable(reader), Some(Access::Read(reader)));
        RwLockReadGuard(guard.into_lock(), reader)
    }

    async fn upgrade_by(self, deadline: Deadline) -> Result<RwLockWriteGuard<'a, T>, Self> {
        let upgraded = self.lock.shares.acquire_by(Access::Upgrade(self.reader), deadline).await;
        if upgraded { Ok(RwLockWriteGuard(self.into_lock())) } else { Err(self) }
    }

    /// Ends a guard whose shares have been turned into others.
    fn into_lock(self) -> &'a RwLock<T> {
        let mut guard = mem::ManuallyDrop::new(self);
        guard.gate = None;
        guard.lock
    }
}

impl<T: ?Sized> Deref for RwLockUpgradableReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds shares, and a writer needs them all.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for RwLockUpgradableReadGuard<'_, T> {
    fn drop(&mut self) {
        self.lock.shares.release(Access::Upgradable(self.reader), None);
    }
}

super::format::format_as_value!(RwLockUpgradableReadGuard);
