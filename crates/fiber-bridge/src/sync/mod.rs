//! Locks and other ways to wait for one another, for fibers, tasks and threads at once.
//!
//! A method's plain name blocks, in the sense of [`fiber::block_on`](crate::fiber::block_on), and
//! the same name with `_async` is its future, which any executor can poll. Only the timed forms
//! need a runtime, and only once they have to wait. Nothing here is poisoned by a panic, and every
//! guard may be held across a wait or an `.await`.
//!
//! | To | Use |
//! |---|---|
//! | protect a value | [`Mutex`], [`RwLock`] |
//! | wait for a change to such a value | [`Condvar`] |
//! | limit how many do something at once | [`Semaphore`] |
//! | go through phases in step | [`Barrier`] |
//! | wait for a known number of events | [`Latch`] |
//! | wait for any number of jobs | [`WaitGroup`] |
//! | make a value once | [`OnceLock`] |

#![deny(unsafe_code)]

mod barrier;
pub(crate) mod blocking;
mod condvar;
mod guard;
mod latch;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
pub(crate) mod monitor;
#[allow(unsafe_code)]
mod mutex;
mod once_lock;
mod permits;
#[allow(unsafe_code)]
mod rwlock;
mod semaphore;
mod signal;
mod wait_group;
pub(crate) mod wait_list;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub use latch::Latch;
pub use mutex::{Mutex, MutexGuard};
pub use once_lock::OnceLock;
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub use wait_group::WaitGroup;
