//! A `Semaphore` lends out permits, and keeps their total in range.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, mem};

use super::deadline::{Deadline, timed};
use super::permits::Permits;

/// A pool of permits, handed out in the order in which they were asked for.
///
/// A request for more permits than exist waits for [`add_permits`](Self::add_permits), and holds
/// up those behind it.
///
/// ```
/// use fiber_bridge::sync::Semaphore;
///
/// let connections = Semaphore::new(2);
/// let first = connections.acquire();
/// let _second = connections.acquire();
/// assert!(connections.try_acquire().is_none());
///
/// drop(first);
/// assert_eq!(connections.available_permits(), 1);
/// ```
pub struct Semaphore {
    permits: Permits,
    /// Free and lent permits together. Keeping this in range means that no release overflows.
    total: AtomicUsize,
}

impl Semaphore {
    /// The most permits that a semaphore can have, free and lent together.
    pub const MAX_PERMITS: usize = Permits::MAX;

    /// Creates a semaphore with `permits` free permits. [`Semaphore`] has an example.
    ///
    /// # Panics
    ///
    /// If that is more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub const fn new(permits: usize) -> Self {
        assert!(permits <= Self::MAX_PERMITS, "{}", TOO_MANY);
        Self { permits: Permits::semaphore(permits), total: AtomicUsize::new(permits) }
    }

    /// Waits for a permit. [`Semaphore`] has an example.
    #[track_caller]
    pub fn acquire(&self) -> SemaphorePermit<'_> {
        self.acquire_many(1)
    }

    /// The future of [`acquire`](Self::acquire).
    ///
    /// # Cancel safety
    ///
    /// Dropping this or any other future of a semaphore loses its place in the queue, and no permit.
    pub async fn acquire_async(&self) -> SemaphorePermit<'_> {
        self.acquire_many_async(1).await
    }

    /// Takes a permit if one is free and nobody waits. [`Semaphore`] has an example.
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many(1)
    }

    timed! {
        /// Waits for a permit for at most `timeout`.
        /// [`acquire_many`](Self::acquire_many) has an example.
        fn try_acquire_for, try_acquire_for_async, try_acquire_until, try_acquire_until_async(&Self)
            -> Option<SemaphorePermit<'_>> = acquire_by;
    }

    /// Waits for `count` permits, and takes them all at once.
    ///
    /// ```
    /// use fiber_bridge::sync::{Semaphore, SemaphorePermit};
    ///
    /// let megabytes = Semaphore::new(64);
    /// let _upload: SemaphorePermit = megabytes.acquire_many(64);
    /// assert!(megabytes.try_acquire_for(std::time::Duration::from_millis(1)).is_none());
    /// megabytes.add_permits(16);
    /// assert!(megabytes.try_acquire_many(16).is_some());
    /// ```
    ///
    /// # Panics
    ///
    /// If `count` is more than [`MAX_PERMITS`](Self::MAX_PERMITS), as do its other forms.
    #[track_caller]
    pub fn acquire_many(&self, count: usize) -> SemaphorePermit<'_> {
        self.permits.acquire(checked(count));
        self.lend(count)
    }

    /// The future of [`acquire_many`](Self::acquire_many).
    pub async fn acquire_many_async(&self, count: usize) -> SemaphorePermit<'_> {
        self.permits.acquire_async(checked(count)).await;
        self.lend(count)
    }

    /// Takes `count` permits if they are free and nobody waits.
    /// [`acquire_many`](Self::acquire_many) has an example.
    #[track_caller]
    pub fn try_acquire_many(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        let acquired = self.permits.try_acquire(checked(count));
        acquired.then(|| self.lend(count))
    }

    /// Waits for a permit that borrows nothing, so that it can move into a spawned job.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use fiber_bridge::{fiber, sync::{OwnedSemaphorePermit, Semaphore}};
    ///
    /// let workers = Arc::new(Semaphore::new(1));
    /// let permit: OwnedSemaphorePermit = workers.clone().acquire_owned();
    /// assert!(workers.clone().try_acquire_owned().is_none());
    /// fiber::spawn(move || drop(permit)).join().unwrap();
    /// assert_eq!(workers.available_permits(), 1);
    /// ```
    #[track_caller]
    pub fn acquire_owned(self: Arc<Self>) -> OwnedSemaphorePermit {
        mem::forget(self.acquire());
        OwnedSemaphorePermit(self)
    }

    /// The future of [`acquire_owned`](Self::acquire_owned).
    pub async fn acquire_owned_async(self: Arc<Self>) -> OwnedSemaphorePermit {
        mem::forget(self.acquire_async().await);
        OwnedSemaphorePermit(self)
    }

    /// [`try_acquire`](Self::try_acquire) for a permit that borrows nothing.
    /// [`acquire_owned`](Self::acquire_owned) has an example.
    pub fn try_acquire_owned(self: Arc<Self>) -> Option<OwnedSemaphorePermit> {
        mem::forget(self.try_acquire()?);
        Some(OwnedSemaphorePermit(self))
    }

    /// Creates `count` more permits. [`acquire_many`](Self::acquire_many) has an example.
    ///
    /// # Panics
    ///
    /// If there would be more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        let add = |total| (count <= Self::MAX_PERMITS - total).then(|| total + count);
        let added = self.total.fetch_update(Relaxed, Relaxed, add);
        assert!(added.is_ok(), "{TOO_MANY}");
        self.permits.release(count);
    }

    /// How many permits are free at this moment. [`Semaphore`] has an example.
    pub fn available_permits(&self) -> usize {
        self.permits.available()
    }

    async fn acquire_by(&self, deadline: Deadline) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire_by(1, deadline).await.then(|| self.lend(1))
    }

    fn lend(&self, count: usize) -> SemaphorePermit<'_> {
        SemaphorePermit { semaphore: self, count }
    }
}

const TOO_MANY: &str = "more permits than Semaphore::MAX_PERMITS";

#[track_caller]
fn checked(count: usize) -> usize {
    assert!(count <= Semaphore::MAX_PERMITS, "{TOO_MANY}");
    count
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("available_permits", &self.available_permits()).finish()
    }
}

/// Permits of a [`Semaphore`], which go back when this is dropped.
/// [`Semaphore::acquire_many`] has an example.
#[derive(Debug)]
#[must_use = "the permit goes back as soon as it is dropped"]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

impl SemaphorePermit<'_> {
    /// Destroys the permits, so that the semaphore has that many fewer.
    ///
    /// ```
    /// let tokens = fiber_bridge::sync::Semaphore::new(3);
    /// tokens.acquire().forget();
    /// assert_eq!(tokens.available_permits(), 2);
    /// ```
    pub fn forget(self) {
        self.semaphore.total.fetch_sub(self.count, Relaxed);
        mem::forget(self);
    }
}

impl Drop for SemaphorePermit<'_> {
    fn drop(&mut self) {
        self.semaphore.permits.release(self.count);
    }
}

/// A permit that keeps its [`Semaphore`] alive, and goes back when it is dropped.
/// [`Semaphore::acquire_owned`] has an example.
#[derive(Debug)]
#[must_use = "the permit goes back as soon as it is dropped"]
pub struct OwnedSemaphorePermit(Arc<Semaphore>);

impl Drop for OwnedSemaphorePermit {
    fn drop(&mut self) {
        self.0.permits.release(1);
    }
}
