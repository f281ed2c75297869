//! Warnings that must not go unseen.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::mem;
use std::panic::{self, AssertUnwindSafe};

/// Logs a warning, or writes it to standard error if no logger would take it.
///
/// It never unwinds, since it is called in the middle of waits and switches.
pub(crate) fn warn(message: impl Display) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| emit(message))) {
        // The hook has reported it, and dropping it might panic again.
        mem::forget(payload);
    }
}

fn emit(message: impl Display) {
    if log::log_enabled!(target: "fiber_bridge", log::Level::Warn) {
        log::warn!(target: "fiber_bridge", "{message}");
    } else {
        let _nowhere_to_report =
            stderr().write_all(format!("fiber-bridge: {message}\n").as_bytes());
    }
}
