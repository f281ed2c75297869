//! A server reports each failure that it survives as an `Incident`.

use std::fmt;
use std::io::{self, Write};

use fiber_bridge::JoinError;

use crate::Address;

/// A failure that the server has survived, as [`Builder::on_incident`](crate::Builder::on_incident)
/// is told of it. That has an example.
#[derive(Debug)]
#[non_exhaustive]
pub enum Incident {
    /// Accepting fails, as it does when the process is out of descriptors. The server tries again
    /// at growing intervals, and reports no more until it has succeeded.
    Accept(io::Error),
    /// The handler of this peer's connection returned an error.
    Error(Address, io::Error),
    /// The handler of this peer's connection panicked.
    Panic(Address, JoinError),
    /// This peer's connection was closed unserved, because the runtime can have no more fibers.
    Refused(Address, JoinError),
}

impl Incident {
    /// Logs a warning, or writes to standard error if no logger would take it.
    pub(crate) fn log(self) {
        if log::log_enabled!(log::Level::Warn) {
            return log::warn!("{self}");
        }
        let _nowhere_to_report = writeln!(io::stderr(), "fiber-bridge-server: {self}");
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Incident::Accept(error) => write!(f, "cannot accept connections for now: {error}"),
            Incident::Error(peer, error) => write!(f, "connection from {peer}: {error}"),
            Incident::Panic(peer, error) | Incident::Refused(peer, error) => {
                write!(f, "connection from {peer}: {error}")
            }
        }
    }
}

impl std::error::Error for Incident {}
