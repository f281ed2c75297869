//! Questions about files, pipes and terminals.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::descriptor::flags;

/// One call moves at most this many buffers.
pub(crate) const MAX_BUFFERS: usize = 1024;
/// What a pipe that has any room takes without waiting, and in one piece.
pub(crate) const PIPE_PIECE: usize = libc::PIPE_BUF;
pub(crate) const NONBLOCK: i32 = libc::O_NONBLOCK;

/// The bytes in as many of these buffers as one call takes.
pub(crate) fn total(bufs: &[impl Deref<Target = [u8]>]) -> usize {
    bufs.iter().take(MAX_BUFFERS).fold(0, |sum, buf| sum.saturating_add(buf.len()))
}

/// Whether an open with these flags may create or empty a file.
pub(crate) fn open_may_change(flags: i32) -> bool {
    flags & (libc::O_CREAT | libc::O_TRUNC) != 0
}

pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> bool {
    flags(fd.as_raw_fd()).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0)
}

/// Where the contents of a regular file come from.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(portable, expect(dead_code))]
pub(crate) enum Backing {
    /// A disk or a server, by way of the page cache.
    Disk,
    Memory,
    /// The kernel makes them up at each read, as in `/proc`.
    Kernel,
}

/// Whether this is a terminal whose reads end with nothing after a set time, as a serial port's may.
pub(crate) fn has_timed_reads(fd: BorrowedFd<'_>) -> bool {
    let mut settings = MaybeUninit::<libc::termios>::zeroed();
    // SAFETY: `settings` is valid for writing, and holds only integers.
    let (result, settings) =
        unsafe { (libc::tcgetattr(fd.as_raw_fd(), settings.as_mut_ptr()), settings.assume_init()) };
    result == 0 && settings.c_lflag & libc::ICANON == 0 && settings.c_cc[libc::VMIN] == 0
}

/// Whether this is how a non-blocking open of a FIFO for writing says that there is no reader.
pub(crate) fn lacks_reader(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENXIO)
}
