//! Reads and writes that do not wait although their descriptor blocks, and questions about files.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::sys::posix::descriptor::{events, flags};
pub(crate) use crate::sys::posix::file::*;

/// Whether a FIFO that is opened with these flags waits for its other end, in a way that
/// [`lacks_reader`] and [`lacks_writer`] can stand in for.
pub(crate) fn open_may_wait(flags: i32) -> bool {
    flags & (libc::O_NONBLOCK | libc::O_PATH) == 0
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

/// It may wait for a file server.
pub(crate) fn backing(fd: BorrowedFd<'_>) -> Backing {
    let mut status = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `status` is valid for writing.
    if unsafe { libc::fstatfs(fd.as_raw_fd(), status.as_mut_ptr()) } < 0 {
        return Backing::Disk;
    }
    // SAFETY: the call has filled it in.
    let status = unsafe { status.assume_init() };
    match status.f_type as libc::c_long {
        libc::TMPFS_MAGIC => Backing::Memory,
        // A FUSE server need not tell its size.
        kind if status.f_blocks == 0 && kind != libc::FUSE_SUPER_MAGIC => Backing::Kernel,
        _ => Backing::Disk,
    }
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
