//! A limit on how many may do something at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::blocking::Deadline;
use super::permits::Permits;
use crate::context::block_on;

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

    /// Creates a semaphore with `permits` free permits.
    ///
    /// # Panics
    ///
    /// If that is more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub const fn new(permits: usize) -> Self {
        assert!(permits <= Self::MAX_PERMITS, "{}", TOO_MANY);
        Self { permits: Permits::semaphore(permits), total: AtomicUsize::new(permits) }
    }

    /// Waits for a permit.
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

    /// Takes a permit if one is free and nobody waits.
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many(1)
    }

    /// Waits for a permit for at most `timeout`.
    #[track_caller]
    pub fn try_acquire_for(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        block_on(self.try_acquire_for_async(timeout))
    }

    /// The future of [`try_acquire_for`](Self::try_acquire_for).
    pub async fn try_acquire_for_async(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire_by(1, Deadline::after(timeout)).await.then(|| self.lend(1))
    }

    /// Waits for a permit until `deadline`.
    #[track_caller]
    pub fn try_acquire_until(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        block_on(self.try_acquire_until_async(deadline))
    }

    /// The future of [`try_acquire_until`](Self::try_acquire_until).
    pub async fn try_acquire_until_async(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire_by(1, Deadline::at(deadline)).await.then(|| self.lend(1))
    }

    /// Waits for `count` permits, and takes them all at once.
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
    #[track_caller]
    pub fn try_acquire_many(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        let acquired = self.permits.try_acquire(checked(count));
        acquired.then(|| self.lend(count))
    }

    /// Waits for a permit that borrows nothing, so that it can move into a spawned job.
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
    pub fn try_acquire_owned(self: Arc<Self>) -> Option<OwnedSemaphorePermit> {
        mem::forget(self.try_acquire()?);
        Some(OwnedSemaphorePermit(self))
    }

    /// Creates `count` more permits.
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

    /// How many permits are free at this moment.
    pub fn available_permits(&self) -> usize {
        self.permits.available()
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
#[derive(Debug)]
#[must_use = "the permit goes back as soon as it is dropped"]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

impl SemaphorePermit<'_> {
    /// Destroys the permits, so that the semaphore has that many fewer.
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
#[derive(Debug)]
#[must_use = "the permit goes back as soon as it is dropped"]
pub struct OwnedSemaphorePermit(Arc<Semaphore>);

impl Drop for OwnedSemaphorePermit {
    fn drop(&mut self) {
        self.0.permits.release(1);
    }
}
