//! Atomics, cells and locks for the state machines that loom checks: the real ones, or loom's under
//! `--cfg fiber_bridge_loom`.

#[cfg_attr(fiber_bridge_loom, path = "modelled.rs")]
mod real;

pub(crate) use self::real::{Mutex, UnsafeCell, atomic};
