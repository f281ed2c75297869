//! Mutual exclusion that its holder can take again.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::blocking::{Deadline, cooperate};
use super::caller::Caller;
use super::permits::Permits;
use crate::context::block_on;
use crate::wait_list::Monitor;

/// A lock that the fiber, task or thread which holds it can take again.
///
/// Its guards give only `&T`, since there may be several: use a `Cell` or a `RefCell` inside. They
/// can be held across any blocking call, but are not `Send`. The tasks of another executor count as
/// the thread that polls them.
///
/// ```
/// use std::cell::Cell;
/// use fiber_bridge::sync::ReentrantMutex;
///
/// static DEPTH: ReentrantMutex<Cell<u32>> = ReentrantMutex::new(Cell::new(0));
///
/// let outer = DEPTH.lock();
/// DEPTH.lock().set(2);
/// assert_eq!(outer.get(), 2);
/// ```
///
/// A guard stays with the job that has taken it:
///
/// ```compile_fail,E0277
/// fn sent(_: impl Send) {}
/// sent(fiber_bridge::sync::ReentrantMutex::new(0).lock());
/// ```
pub struct ReentrantMutex<T: ?Sized> {
    permits: Permits,
    /// Who has the permit, and with how many guards.
    holder: Monitor<Option<(Owner, usize)>>,
    value: T,
}

/// The job alone would not do: it can leave a guard in a thread-local, and go on with other ones.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Owner(Caller, ThreadId);

impl Owner {
    fn current() -> Self {
        Self(Caller::current(), thread::current().id())
    }
}

// SAFETY: all guards at any moment were made under one `ThreadId` and cannot be sent, so one thread
// at a time reaches the value, as if it had been sent.
unsafe impl<T: ?Sized + Send> Sync for ReentrantMutex<T> {}

impl<T> ReentrantMutex<T> {
    /// Creates an unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self { permits: Permits::mutex(), holder: Monitor::new(None), value }
    }

    /// Returns the value.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T: ?Sized> ReentrantMutex<T> {
    /// Waits for the lock, unless the caller holds it.
    #[track_caller]
    pub fn lock(&self) -> ReentrantMutexGuard<'_, T> {
        cooperate();
        if let Some(guard) = self.reenter() {
            return guard;
        }
        self.permits.acquire(1);
        self.enter()
    }

    /// The future of [`lock`](Self::lock).
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses its place in the queue, and nothing else.
    pub async fn lock_async(&self) -> ReentrantMutexGuard<'_, T> {
        self.lock_by(Deadline::NEVER).await.expect("there was no deadline")
    }

    /// Takes the lock if that needs no wait.
    pub fn try_lock(&self) -> Option<ReentrantMutexGuard<'_, T>> {
        cooperate();
        self.lock_now()
    }

    /// Waits for the lock for at most `timeout`.
    #[track_caller]
    pub fn try_lock_for(&self, timeout: Duration) -> Option<ReentrantMutexGuard<'_, T>> {
        block_on(self.try_lock_for_async(timeout))
    }

    /// The future of [`try_lock_for`](Self::try_lock_for).
    pub async fn try_lock_for_async(
        &self,
        timeout: Duration,
    ) -> Option<ReentrantMutexGuard<'_, T>> {
        self.lock_by(Deadline::after(timeout)).await
    }

    /// Waits for the lock until `deadline`.
    #[track_caller]
    pub fn try_lock_until(&self, deadline: Instant) -> Option<ReentrantMutexGuard<'_, T>> {
        block_on(self.try_lock_until_async(deadline))
    }

    /// The future of [`try_lock_until`](Self::try_lock_until).
    pub async fn try_lock_until_async(
        &self,
        deadline: Instant,
    ) -> Option<ReentrantMutexGuard<'_, T>> {
        self.lock_by(Deadline::at(deadline)).await
    }

    /// Whether somebody holds the lock, or has it reserved, at this moment.
    pub fn is_locked(&self) -> bool {
        self.permits.available() == 0
    }

    /// Whether the calling fiber, task or thread holds the lock.
    pub fn is_owned_by_current_thread(&self) -> bool {
        let caller = Owner::current();
        self.holder.with(|holder, _| holder.is_some_and(|(owner, _)| owner == caller))
    }

    /// Borrows the value, which takes no locking.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.value
    }

    fn lock_now(&self) -> Option<ReentrantMutexGuard<'_, T>> {
        self.reenter().or_else(|| self.permits.take(1).then(|| self.enter()))
    }

    async fn lock_by(&self, deadline: Deadline) -> Option<ReentrantMutexGuard<'_, T>> {
        if let Some(guard) = self.reenter() {
            return Some(guard);
        }
        self.permits.acquire_by(1, deadline).await.then(|| self.enter())
    }

    fn reenter(&self) -> Option<ReentrantMutexGuard<'_, T>> {
        let caller = Owner::current();
        self.holder.with(|holder, _| {
            let (_, guards) = holder.as_mut().filter(|(owner, _)| *owner == caller)?;
            *guards = guards.checked_add(1).expect("too many guards");
            Some(ReentrantMutexGuard(self, PhantomData))
        })
    }

    /// The caller has just taken the permit.
    fn enter(&self) -> ReentrantMutexGuard<'_, T> {
        let caller = Owner::current();
        self.holder.with(|holder, _| *holder = Some((caller, 1)));
        ReentrantMutexGuard(self, PhantomData)
    }
}

impl<T: Default> Default for ReentrantMutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for ReentrantMutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for ReentrantMutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::format::debug_lock(f, "ReentrantMutex", self.lock_now())
    }
}

/// Access to the value of a [`ReentrantMutex`], which is unlocked when its last guard is dropped.
#[must_use = "the mutex is unlocked as soon as the guard is dropped"]
pub struct ReentrantMutexGuard<'a, T: ?Sized>(&'a ReentrantMutex<T>, PhantomData<*const ()>);

// SAFETY: sharing it gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for ReentrantMutexGuard<'_, T> {}

impl<T: ?Sized> Deref for ReentrantMutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: ?Sized> Drop for ReentrantMutexGuard<'_, T> {
    fn drop(&mut self) {
        let last = self.0.holder.with(|holder, _| {
            *holder = holder.map(|(owner, guards)| (owner, guards - 1)).filter(|it| it.1 > 0);
            holder.is_none()
        });
        if last {
            self.0.permits.release(1);
        }
    }
}

super::format::format_as_value!(ReentrantMutexGuard);
