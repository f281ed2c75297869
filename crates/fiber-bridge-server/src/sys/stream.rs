//! What the kernel knows of a connection's queues. A question that it refuses gives zero.

use std::ffi::c_int;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// The bytes that have been written to a TCP socket, and that its peer has had no room for yet.
pub(crate) fn unsent(socket: impl AsFd) -> u64 {
    queue_length(socket.as_fd(), libc::SIOCOUTQNSD as _)
}

/// The memory of what has been written to a Unix socket, and that its peer has not read yet.
pub(crate) fn unread_by_peer(socket: impl AsFd) -> u64 {
    queue_length(socket.as_fd(), libc::TIOCOUTQ)
}

/// The bytes that have arrived and have not been read.
pub(crate) fn unread(socket: impl AsFd) -> u64 {
    queue_length(socket.as_fd(), libc::FIONREAD)
}

fn queue_length(socket: BorrowedFd<'_>, request: libc::Ioctl) -> u64 {
    let mut length: c_int = 0;
    // SAFETY: each of the three requests writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut length) };
    length.max(0) as u64
}

/// How many bytes a TCP peer has acknowledged.
pub(crate) fn acknowledged(socket: impl AsFd) -> u64 {
    // SAFETY: it holds only integers.
    let mut info: libc::tcp_info = unsafe { mem::zeroed() };
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    let buffer = (&raw mut info).cast();
    // SAFETY: the pointer and length are those of `info`.
    unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, buffer, &raw mut length) };
    info.tcpi_bytes_acked
}

/// Whether a connection has failed or is shut down both ways, so that nothing more can arrive.
pub(crate) fn has_hung_up(socket: impl AsFd) -> bool {
    let mut entry = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: the pointer is to one entry.
    unsafe { libc::poll(&raw mut entry, 1, 0) > 0 }
}
