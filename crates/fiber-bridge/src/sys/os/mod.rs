//! What every operating system can do, and each spells in its own way.
//!
//! `linux` says what each item means. `bsd` has those that macOS and FreeBSD share. Nothing in the
//! other three files can be run on Linux, so they hold no more than they must.

#[cfg(not(target_os = "linux"))]
mod bsd;
#[cfg(target_os = "freebsd")]
mod freebsd;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;

#[cfg(not(target_os = "linux"))]
pub(crate) use bsd::*;
#[cfg(target_os = "freebsd")]
pub(crate) use freebsd::*;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(target_os = "macos")]
pub(crate) use macos::*;

/// What the kernel says that a thread is doing, most active first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(target_os = "freebsd", expect(dead_code))]
pub(crate) enum RunState {
    /// It is on a core, waiting for one, or stopped by a debugger.
    Running,
    /// It waits for a disk, or briefly for one of the kernel's own locks.
    Uninterruptible,
    Sleeping,
}
