//! Atomics and locks for the state machines that loom checks: the real ones, or loom's under
//! `--cfg fiber_bridge_loom`.

#[cfg(fiber_bridge_loom)]
pub(crate) use loom::sync::atomic;
#[cfg(not(fiber_bridge_loom))]
pub(crate) use std::sync::atomic;
