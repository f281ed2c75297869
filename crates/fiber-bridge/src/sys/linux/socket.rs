//! The socket calls that neither std nor socket2 offers in the form that is needed.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use socket2::{SockAddr, SockRef, Socket};

pub(crate) use crate::sys::os::is_read_closed;

/// Takes a connection, whose socket does not block and is closed by an `exec`.
pub(crate) fn accept(listener: BorrowedFd<'_>) -> io::Result<(Socket, SockAddr)> {
    SockRef::from(&listener).accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
}

/// One `sendfile` from `offset`, which leaves the file's own position as it is.
pub(crate) fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    offset: u64,
    count: usize,
) -> io::Result<usize> {
    let mut offset = offset.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))?;
    // SAFETY: both descriptors are open, and the offset is valid for the call.
    let sent = unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut offset, count) };
    sent.try_into().map_err(|_| io::Error::last_os_error())
}
