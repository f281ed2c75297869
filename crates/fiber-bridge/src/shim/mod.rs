//! Atomics, cells and locks for the state machines that loom checks: the real ones, or loom's under
//! `--cfg fiber_bridge_loom`.

#[cfg(all(test, fiber_bridge_loom))]
mod counter;
#[cfg_attr(fiber_bridge_loom, path = "modelled.rs")]
mod real;

#[cfg(all(test, fiber_bridge_loom))]
pub(crate) use self::counter::Counter;
pub(crate) use self::real::{InnerMutex, Mutex, MutexGuard, UnsafeCell, atomic};
