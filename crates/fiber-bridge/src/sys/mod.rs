//! Everything that one kernel, C library or processor does its own way.
//!
//! No other module calls libc, reads `/proc` or holds assembly. This one knows nothing of jobs or
//! workers: it offers memory, kernel threads, thread identities, descriptors and signals, each
//! behind the smallest interface that its users need.

pub(crate) mod cpu;
pub(crate) mod critical;
pub(crate) mod descriptor;
pub(crate) mod epoll;
pub(crate) mod fault;
pub(crate) mod file;
mod fork;
pub(crate) mod identity;
pub(crate) mod lock;
pub(crate) mod memory;
mod parker;
pub(crate) mod poll;
pub(crate) mod process;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod thread;

pub(crate) use fork::Process;
pub(crate) use parker::Parker;
