//! What a crate that interposes on libc needs from the runtime. Programs use `fiber-bridge-hook`.

use std::fmt::Display;

pub use crate::context::interpose::{disable, enable, is_enabled, spend_budget};
use crate::scheduler::worker;
pub use crate::sys::critical::{depth as critical_depth, set_depth as set_critical_depth};

/// Gives the caller's worker to another thread, before a call that is going to block this one.
///
/// If that cannot be done now, it is left to the watchdog, as for any other job that blocks.
pub fn hand_over() {
    disable(|| worker::with(|worker| worker.map(|worker| worker.hand_over())));
}

/// Logs a warning as the runtime does.
pub fn warn(message: impl Display) {
    crate::warn::warn(message);
}
