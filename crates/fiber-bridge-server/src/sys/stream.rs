//! What the kernel knows of a connection's queues. A question that it refuses gives zero.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};

use socket2::SockRef;

use super::os;

/// Whether [`unacknowledged`] outlasts a reset. Elsewhere it drops to zero with the buffer.
pub(crate) const COUNTS_AFTER_RESET: bool = cfg!(target_os = "linux");

/// The bytes that have been written to a TCP socket, and that its peer has had no room for yet.
pub(crate) fn unsent(socket: impl AsFd) -> u64 {
    os::unsent(socket.as_fd().as_raw_fd()).max(0) as u64
}

/// The memory of what has been written to a Unix socket, and that its peer has not read yet.
pub(crate) fn unread_by_peer(socket: impl AsFd) -> u64 {
    os::send_queue(socket.as_fd().as_raw_fd()).max(0) as u64
}

/// The bytes that have arrived and have not been read.
pub(crate) fn unread(socket: impl AsFd) -> u64 {
    let mut length: c_int = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut length) };
    length.max(0) as u64
}

/// What has been written to a TCP socket, and that its peer has not acknowledged yet.
pub(crate) fn unacknowledged(socket: impl AsFd) -> u64 {
    os::send_queue(socket.as_fd().as_raw_fd()).max(0) as u64
}

/// How many of the bytes that have been `written` to a TCP socket its peer has acknowledged.
pub(crate) fn acknowledged(socket: impl AsFd, written: u64) -> u64 {
    written.saturating_sub(unacknowledged(socket))
}

/// Whether a connection has failed or is shut down both ways, so that nothing more can arrive.
pub(crate) fn has_hung_up(socket: impl AsFd) -> bool {
    let mut entry = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: the pointer is to one entry.
    let is_reported = unsafe { libc::poll(&raw mut entry, 1, 0) > 0 };
    // macOS reports nothing to one who has asked for nothing.
    is_reported || SockRef::from(&socket).peer_addr().is_err()
}
