//! Warnings that must not go unseen.

use std::fmt::Display;
use std::io::{Write, stderr};

/// Logs a warning, or writes it to standard error if no logger would take it.
pub(crate) fn warn(message: impl Display) {
    if log::log_enabled!(target: "fiber_bridge", log::Level::Warn) {
        log::warn!(target: "fiber_bridge", "{message}");
    } else {
        let _nowhere_to_report =
            stderr().write_all(format!("fiber-bridge: {message}\n").as_bytes());
    }
}
