//! Learning of a child's exit with no signal handler.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// A descriptor that is readable once this child has exited. The child must not have been reaped.
pub(crate) fn exit_notifier(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call touches no memory.
    match unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as _) }),
    }
}
