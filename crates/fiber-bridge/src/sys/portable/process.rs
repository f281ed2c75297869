//! Child processes. POSIX has no descriptor that tells of one's exit.

use std::io;
use std::os::fd::OwnedFd;

pub(crate) fn exit_notifier(_pid: u32) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
