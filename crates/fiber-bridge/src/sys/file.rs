//! Reads and writes that do not wait although their descriptor blocks, and questions about files.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::descriptor::{events, flags};

/// One call moves at most this many buffers.
pub(crate) const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;
/// What a pipe that has any room takes without waiting, and in one piece.
pub(crate) const PIPE_PIECE: usize = libc::PIPE_BUF;
pub(crate) const NONBLOCK: i32 = libc::O_NONBLOCK;

/// The bytes in as many of these buffers as one call takes.
pub(crate) fn total(bufs: &[impl Deref<Target = [u8]>]) -> usize {
    bufs.iter().take(MAX_BUFFERS).fold(0, |sum, buf| sum.saturating_add(buf.len()))
}

/// Whether a FIFO that is opened with these flags waits for its other end.
pub(crate) fn open_may_wait(flags: i32) -> bool {
    flags & (libc::O_NONBLOCK | libc::O_PATH) == 0
}

/// Whether an open with these flags may create or empty a file.
pub(crate) fn open_may_change(flags: i32) -> bool {
    flags & (libc::O_CREAT | libc::O_TRUNC) != 0
}

pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> bool {
    flags(fd.as_raw_fd()).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0)
}

/// Reads at `offset`, or else at the file's position. It gives `WouldBlock` in place of waiting for
/// a writer or for the disk, and `Unsupported` if this file or kernel cannot do that.
pub(crate) fn try_read(
    fd: BorrowedFd<'_>,
    bufs: &mut [IoSliceMut<'_>],
    offset: Option<i64>,
) -> io::Result<usize> {
    let (count, offset) = (bufs.len().min(MAX_BUFFERS) as _, offset.unwrap_or(-1) as _);
    // SAFETY: an `IoSliceMut` is an `iovec` that is valid for writing, and there are `count`.
    moved(unsafe {
        libc::preadv2(fd.as_raw_fd(), bufs.as_ptr().cast(), count, offset, libc::RWF_NOWAIT)
    })
}

/// [`try_read`] for a write at the file's position.
pub(crate) fn try_write(fd: BorrowedFd<'_>, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    let count = bufs.len().min(MAX_BUFFERS) as _;
    // SAFETY: an `IoSlice` is an `iovec` that is valid for reading, and there are `count`.
    moved(unsafe {
        libc::pwritev2(fd.as_raw_fd(), bufs.as_ptr().cast(), count, -1, libc::RWF_NOWAIT)
    })
}

fn moved(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| {
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            // A sandbox refuses with any of these.
            Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM | libc::EACCES) => {
                ErrorKind::Unsupported.into()
            }
            _ => error,
        }
    })
}

/// Where the contents of a regular file come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backing {
    /// A disk or a server, by way of the page cache.
    Disk,
    Memory,
    /// The kernel makes them up at each read, as in `/proc`.
    Kernel,
}

/// It may wait for a file server.
pub(crate) fn backing(fd: BorrowedFd<'_>) -> Backing {
    let mut status = MaybeUninit::<libc::statfs64>::uninit();
    // SAFETY: `status` is valid for writing.
    if unsafe { libc::fstatfs64(fd.as_raw_fd(), status.as_mut_ptr()) } < 0 {
        return Backing::Disk;
    }
    // SAFETY: the call has filled it in.
    let status = unsafe { status.assume_init() };
    match status.f_type {
        libc::TMPFS_MAGIC => Backing::Memory,
        // A FUSE server need not tell its size.
        kind if status.f_blocks == 0 && kind != libc::FUSE_SUPER_MAGIC => Backing::Kernel,
        _ => Backing::Disk,
    }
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

/// Whether this FIFO is open for reading alone, and has had no writer since. It takes no data.
pub(crate) fn lacks_writer(fifo: BorrowedFd<'_>) -> io::Result<bool> {
    // A writer that has come and gone leaves a hang-up.
    if flags(fifo.as_raw_fd())? & libc::O_ACCMODE != libc::O_RDONLY
        || events(fifo, libc::POLLIN)? != 0
    {
        return Ok(false);
    }
    // One that is silent shows only in that a read would wait. `tee` asks that, and consumes nothing.
    let (_reader, scratch) = io::pipe()?;
    // SAFETY: the call touches no memory.
    Ok(unsafe { libc::tee(fifo.as_raw_fd(), scratch.as_raw_fd(), 1, libc::SPLICE_F_NONBLOCK) } == 0)
}
