//! Everything that one kernel, C library or processor does its own way.
//!
//! No other module calls libc, reads `/proc` or holds assembly. This one knows nothing of jobs or
//! workers: it offers memory, kernel threads, thread identities, descriptors and signals, each
//! behind the smallest interface that its users need.
//!
//! It is built in four layers:
//!
//! 1. `os` has a file for each operating system, with the few things that all of them can do and
//!    each spells in its own way.
//! 2. `posix` has what is the same on all.
//! 3. The *platform* completes that. `linux` uses what only Linux has. `portable` offers the same
//!    interface on POSIX and mio, for macOS and FreeBSD. It also runs on Linux, with
//!    `--cfg fiber_bridge_portable`, which is how it is tested.
//! 4. The other modules are written once, on top of those.

pub(crate) mod cpu;
pub(crate) mod critical;
mod os;

mod posix;

#[cfg_attr(portable, path = "portable/mod.rs")]
#[cfg_attr(not(portable), path = "linux/mod.rs")]
mod platform;

pub(crate) mod fault;
mod fork;
#[cfg_attr(not(identities), path = "identity/unsupported.rs")]
pub(crate) mod identity;
pub(crate) mod lock;
mod parker;
pub(crate) mod signal;

pub(crate) use fork::Process;
pub(crate) use parker::Parker;
pub(crate) use platform::{file, memory, poll, process, socket, thread};
pub(crate) use posix::descriptor;
