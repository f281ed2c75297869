//! The socket calls that take two steps in POSIX.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use socket2::{SockAddr, SockRef, Socket};

pub(crate) use crate::sys::os::is_read_closed;

/// The most that is read at a time. What the socket has no room for is read again later.
const PIECE: usize = 64 << 10;

pub(crate) fn accept(listener: BorrowedFd<'_>) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = SockRef::from(&listener).accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket, peer))
}

pub(crate) fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    offset: u64,
    count: usize,
) -> io::Result<usize> {
    let offset = offset.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))?;
    let mut bytes = vec![0_u8; count.min(PIECE)];
    // SAFETY: the pointer and length are those of `bytes`.
    let read =
        unsafe { libc::pread(file.as_raw_fd(), bytes.as_mut_ptr().cast(), bytes.len(), offset) };
    match usize::try_from(read).map_err(|_| io::Error::last_os_error())? {
        0 => Ok(0),
        read => SockRef::from(&socket).send(&bytes[..read]),
    }
}
