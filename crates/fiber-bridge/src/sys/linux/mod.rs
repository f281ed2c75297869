//! The platform that uses what only Linux has: futexes, epoll, guard regions, pidfds and `/proc`.

pub(crate) mod file;
pub(super) mod futex;
pub(crate) mod memory;
mod oneshot;
pub(crate) mod poll;
pub(crate) mod process;
pub(crate) mod socket;
pub(crate) mod thread;
