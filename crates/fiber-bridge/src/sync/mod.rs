//! With these, fibers, tasks and threads share locks and wait for one another.
//!
//! A method's plain name blocks, in the sense of [`fiber::block_on`](crate::fiber::block_on), and
//! the same name with `_async` is its future, which any executor can poll. Only the timed forms
//! need a runtime, and only once they have to wait. No lock is poisoned by a panic. Every guard may be
//! held across a wait, and all but that of a [`ReentrantMutex`] are `Send`.
//!
//! | To | Use |
//! |---|---|
//! | protect a value | [`Mutex`], [`RwLock`], [`ReentrantMutex`] |
//! | wait for a change to such a value | [`Condvar`] |
//! | limit how many do something at once | [`Semaphore`] |
//! | go through phases in step | [`Barrier`] |
//! | wait for a known number of events | [`Latch`] |
//! | wait for any number of jobs | [`WaitGroup`] |
//! | make a value, or run code, once | [`OnceLock`], [`LazyLock`], [`Once`] |

#![deny(unsafe_code)]

mod barrier;
pub(crate) mod caller;
mod condvar;
pub(crate) mod deadline;
pub(crate) mod fast_path;
mod format;
mod held;
mod latch;
mod lazy_lock;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
#[allow(unsafe_code)]
mod mapped;
#[allow(unsafe_code)]
mod mutex;
mod notify;
mod once;
mod once_lock;
mod permits;
#[allow(unsafe_code)]
mod reentrant;
#[allow(unsafe_code)]
mod rwlock;
mod semaphore;
mod shares;
#[allow(unsafe_code)]
mod upgradable;
mod wait_group;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub use latch::Latch;
pub use lazy_lock::LazyLock;
pub use mapped::{MappedMutexGuard, MappedRwLockReadGuard, MappedRwLockWriteGuard};
pub use mutex::{Mutex, MutexGuard};
pub use once::{Once, OnceState};
pub use once_lock::OnceLock;
pub use reentrant::{ReentrantMutex, ReentrantMutexGuard};
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub use upgradable::RwLockUpgradableReadGuard;
pub use wait_group::WaitGroup;
