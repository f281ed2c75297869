//! Files. POSIX cannot ask whether a read would wait for the disk, or a FIFO has a silent writer.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::BorrowedFd;

pub(crate) use crate::sys::posix::file::*;

/// Nothing can stand in for the wait in `open(2)`, so a thread of the pool makes it.
pub(crate) fn open_may_wait(_flags: i32) -> bool {
    false
}

pub(crate) fn lacks_writer(_fifo: BorrowedFd<'_>) -> io::Result<bool> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn try_read(
    _fd: BorrowedFd<'_>,
    _bufs: &mut [IoSliceMut<'_>],
    _offset: Option<i64>,
) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn try_write(_fd: BorrowedFd<'_>, _bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn backing(_fd: BorrowedFd<'_>) -> Backing {
    Backing::Disk
}
