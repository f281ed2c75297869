//! A `ReentrantMutex` records who has its permit, so that they can lock it again.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::thread::{self, ThreadId};

use super::caller::Caller;
use super::deadline::{Deadline, timed};
use super::fast_path::cooperate;
use super::permits::Permits;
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
    /// Creates an unlocked mutex. [`ReentrantMutex`] has an example.
    pub const fn new(value: T) -> Self {
        Self { permits: Permits::mutex(), holder: Monitor::new(None), value }
    }

    /// Returns the value. [`get_mut`](Self::get_mut) has an example.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T: ?Sized> ReentrantMutex<T> {
    /// Waits for the lock, unless the caller holds it. [`ReentrantMutex`] has an example.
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
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{fiber, sync::ReentrantMutex};
    ///
    /// static LOG: ReentrantMutex<()> = ReentrantMutex::new(());
    ///
    /// let _guard = LOG.lock();
    /// assert!(LOG.is_locked() && LOG.is_owned_by_current_thread() && LOG.try_lock().is_some());
    /// let other = fiber::spawn(|| LOG.try_lock_for(Duration::from_millis(1)).is_none());
    /// assert!(other.join().unwrap());
    /// ```
    pub fn try_lock(&self) -> Option<ReentrantMutexGuard<'_, T>> {
        cooperate();
        self.lock_now()
    }

    timed! {
        /// Waits for the lock for at most `timeout`. [`try_lock`](Self::try_lock) has an example.
        fn try_lock_for, try_lock_for_async, try_lock_until, try_lock_until_async(&Self)
            -> Option<ReentrantMutexGuard<'_, T>> = lock_by;
    }

    /// Whether somebody holds the lock, or has it reserved, at this moment.
    /// [`try_lock`](Self::try_lock) has an example.
    pub fn is_locked(&self) -> bool {
        self.permits.available() == 0
    }

    /// Whether the calling fiber, task or thread holds the lock.
    /// [`try_lock`](Self::try_lock) has an example.
    pub fn is_owned_by_current_thread(&self) -> bool {
        let caller = Owner::current();
        self.holder.with(|holder, _| holder.is_some_and(|(owner, _)| owner == caller))
    }

    /// Borrows the value, which takes no locking.
    ///
    /// ```
    /// let mut mutex = fiber_bridge::sync::ReentrantMutex::new(1);
    /// *mutex.get_mut() += 1;
    /// assert_eq!(mutex.into_inner(), 2);
    /// ```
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
/// [`ReentrantMutexGuard::bump`] has an example.
#[must_use = "the mutex is unlocked as soon as the guard is dropped"]
pub struct ReentrantMutexGuard<'a, T: ?Sized>(&'a ReentrantMutex<T>, PhantomData<*const ()>);

// SAFETY: sharing it gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for ReentrantMutexGuard<'_, T> {}

impl<T: ?Sized> ReentrantMutexGuard<'_, T> {
    /// Lets those who are waiting for the mutex have it first, and locks it again. It does nothing
    /// if the caller has other guards.
    ///
    /// ```
    /// use fiber_bridge::sync::{ReentrantMutex, ReentrantMutexGuard};
    ///
    /// let mutex = ReentrantMutex::new(7);
    /// let mut guard = mutex.lock();
    /// ReentrantMutexGuard::bump(&mut guard);
    /// assert!(*guard == 7 && mutex.is_owned_by_current_thread());
    /// ```
    #[track_caller]
    pub fn bump(guard: &mut Self) {
        let ReentrantMutex { permits, holder, .. } = guard.0;
        if let Some(caller) = holder.with(|holder, _| holder.take_if(|(_, guards)| *guards == 1)) {
            scopeguard::defer!(holder.with(|holder, _| *holder = Some(caller)));
            permits.bump();
        }
    }
}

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
