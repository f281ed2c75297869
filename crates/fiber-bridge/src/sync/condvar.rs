//! A `Condvar` queues its caller before it unlocks the mutex, so that no notification is missed.

use std::time::{Duration, Instant};
use std::{fmt, ptr};

use super::deadline::Deadline;
use super::mutex::Unlocked;
use super::notify::{Listener, Notify};
use super::{Mutex, MutexGuard};
use crate::context::block_on;

/// A condition variable for use with a [`Mutex`].
///
/// Waiters are notified in the order in which they came. Check the condition in a loop, or use
/// [`wait_while`](Self::wait_while): another may get the mutex first, and a waiter that is
/// cancelled passes its notification on to the next.
///
/// ```
/// use fiber_bridge::fiber;
/// use fiber_bridge::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// fiber::spawn(|| {
///     *READY.lock() = true;
///     CHANGED.notify_one();
/// });
/// let mut ready = READY.lock();
/// CHANGED.wait_while(&mut ready, |ready| !*ready);
/// assert!(*ready);
/// ```
///
/// # Panics
///
/// A wait panics, as parking_lot's does, if others are waiting with another mutex.
pub struct Condvar(Notify<MutexAddress>);

/// The mutex with which the waiters came, for as long as there are any.
type MutexAddress = usize;

impl Condvar {
    /// Creates a condition variable. [`Condvar`] has an example.
    pub const fn new() -> Self {
        Self(Notify::new(0))
    }

    /// Wakes the longest waiter. Returns whether there was one. [`Condvar`] has an example.
    pub fn notify_one(&self) -> bool {
        self.0.with(|_, mut listeners| listeners.notify_one())
    }

    /// Wakes every waiter. Returns how many there were. [`wait`](Self::wait) has an example.
    pub fn notify_all(&self) -> usize {
        self.0.with(|_, mut listeners| listeners.notify_all())
    }

    /// Unlocks the mutex, waits for a notification, and locks it again.
    ///
    /// If cancellation unwinds this or another blocking wait, the mutex is locked again first.
    ///
    /// ```
    /// use fiber_bridge::fiber;
    /// use fiber_bridge::sync::{Condvar, Mutex};
    ///
    /// let (jobs, added) = (Mutex::new(Vec::new()), Condvar::new());
    /// fiber::scope(|scope| {
    ///     scope.spawn(|| {
    ///         jobs.lock().push("resize");
    ///         added.notify_all();
    ///     });
    ///     let mut jobs = jobs.lock();
    ///     while jobs.is_empty() {
    ///         added.wait(&mut jobs);
    ///     }
    ///     assert_eq!(*jobs, ["resize"]);
    /// });
    /// ```
    #[track_caller]
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_by(guard, Deadline::NEVER);
    }

    /// [`wait`](Self::wait) for at most `timeout`, plus the time it takes to get the mutex back.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use fiber_bridge::sync::{Condvar, Mutex};
    ///
    /// let (busy, changed, limit) = (Mutex::new(true), Condvar::new(), Duration::from_millis(1));
    /// let mut busy = busy.lock();
    /// assert!(changed.wait_for(&mut busy, limit).timed_out());
    /// assert!(changed.wait_until(&mut busy, Instant::now()).timed_out());
    /// assert!(changed.wait_while_for(&mut busy, |busy| *busy, limit).timed_out());
    /// assert!(!changed.wait_while_until(&mut busy, |busy| !*busy, Instant::now()).timed_out());
    /// ```
    #[track_caller]
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_by(guard, Deadline::after(timeout))
    }

    /// [`wait`](Self::wait) until `deadline`, plus the time it takes to get the mutex back.
    /// [`wait_for`](Self::wait_for) has an example.
    #[track_caller]
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_by(guard, Deadline::at(deadline))
    }

    /// Waits for as long as `condition` holds. [`Condvar`] has an example.
    #[track_caller]
    pub fn wait_while<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: impl FnMut(&mut T) -> bool,
    ) {
        self.wait_while_by(guard, condition, Deadline::NEVER);
    }

    /// [`wait_while`](Self::wait_while) for at most `timeout`. If it timed out, `condition` holds.
    /// [`wait_for`](Self::wait_for) has an example.
    #[track_caller]
    pub fn wait_while_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: impl FnMut(&mut T) -> bool,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_while_by(guard, condition, Deadline::after(timeout))
    }

    /// [`wait_while`](Self::wait_while) until `deadline`. If it timed out, `condition` holds.
    /// [`wait_for`](Self::wait_for) has an example.
    #[track_caller]
    pub fn wait_while_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_while_by(guard, condition, Deadline::at(deadline))
    }

    /// The future of [`wait`](Self::wait). Like its relatives it takes the guard and gives it back,
    /// because a future that is dropped could not lock the mutex again.
    ///
    /// # Cancel safety
    ///
    /// Dropping it leaves the mutex unlocked, and passes on a notification that it had received.
    pub async fn wait_async<'a, T: ?Sized>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.wait_by_async(guard, Deadline::NEVER).await.0
    }

    /// The future of [`wait_for`](Self::wait_for).
    pub async fn wait_for_async<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> (MutexGuard<'a, T>, WaitTimeoutResult) {
        self.wait_by_async(guard, Deadline::after(timeout)).await
    }

    /// The future of [`wait_until`](Self::wait_until).
    pub async fn wait_until_async<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: Instant,
    ) -> (MutexGuard<'a, T>, WaitTimeoutResult) {
        self.wait_by_async(guard, Deadline::at(deadline)).await
    }

    /// The future of [`wait_while`](Self::wait_while).
    pub async fn wait_while_async<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        condition: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        self.wait_while_by_async(guard, condition, Deadline::NEVER).await.0
    }

    /// The future of [`wait_while_for`](Self::wait_while_for).
    pub async fn wait_while_for_async<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        condition: impl FnMut(&mut T) -> bool,
        timeout: Duration,
    ) -> (MutexGuard<'a, T>, WaitTimeoutResult) {
        self.wait_while_by_async(guard, condition, Deadline::after(timeout)).await
    }

    /// The future of [`wait_while_until`](Self::wait_while_until).
    pub async fn wait_while_until_async<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        condition: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) -> (MutexGuard<'a, T>, WaitTimeoutResult) {
        self.wait_while_by_async(guard, condition, Deadline::at(deadline)).await
    }

    /// Called with the mutex held, so that no notification falls between unlocking and waiting.
    #[track_caller]
    fn listen<T: ?Sized>(&self, mutex: &Mutex<T>) -> Listener<'_, MutexAddress> {
        let address = ptr::from_ref(mutex).addr();
        let listener = self.0.listen_if(
            |current, mut others| {
                if others.is_empty() {
                    *current = address;
                }
                *current == address
            },
            |_, mut others, notified| {
                if notified {
                    others.notify_one();
                }
            },
        );
        // The message is parking_lot's, for the sake of tests that expect it.
        listener.expect("attempted to use a condition variable with more than one mutex")
    }

    #[track_caller]
    fn wait_by<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Deadline,
    ) -> WaitTimeoutResult {
        let listener = self.listen(MutexGuard::mutex(guard));
        let _unlocked = Unlocked::new(guard);
        // Declared last, so that an unwinding passes the notification on before it locks again.
        let mut listener = listener;
        block_on(deadline.limit(&mut listener));
        WaitTimeoutResult(!listener.finish())
    }

    #[track_caller]
    fn wait_while_by<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Deadline,
    ) -> WaitTimeoutResult {
        // Even a deadline that has already passed gets one wait, so that a caller who polls with
        // it lets others have the mutex.
        let mut timed_out = false;
        while condition(guard) {
            if timed_out {
                return WaitTimeoutResult(true);
            }
            self.wait_by(guard, deadline);
            timed_out = deadline.has_passed();
        }
        WaitTimeoutResult(false)
    }

    async fn wait_while_by_async<'a, T: ?Sized>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Deadline,
    ) -> (MutexGuard<'a, T>, WaitTimeoutResult) {
        let mut timed_out = false;
        while condition(&mut guard) {
            if timed_out {
                return (guard, WaitTimeoutResult(true));
            }
            guard = self.wait_by_async(guard, deadline).await.0;
            timed_out = deadline.has_passed();
        }
        (guard, WaitTimeoutResult(false))
    }

    async fn wait_by_async<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: Deadline,
    ) -> (MutexGuard<'a, T>, WaitTimeoutResult) {
        let mutex = MutexGuard::mutex(&guard);
        let mut listener = self.listen(mutex);
        drop(guard);
        deadline.limit(&mut listener).await;
        // The notification is used up only once this future can no longer be dropped.
        let guard = mutex.lock_async().await;
        (guard, WaitTimeoutResult(!listener.finish()))
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}

/// How a timed wait on a [`Condvar`] ended. [`Condvar::wait_for`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time ran out first. [`Condvar::wait_for`] has an example.
    pub fn timed_out(self) -> bool {
        self.0
    }
}
