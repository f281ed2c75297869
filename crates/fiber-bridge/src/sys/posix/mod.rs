//! The calls that are the same on every system. Each platform's module of the same name adds the rest.

pub(crate) mod descriptor;
pub(super) mod file;
pub(super) mod memory;
pub(super) mod thread;
