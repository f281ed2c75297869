//! Questions about a descriptor of any kind, and its `O_NONBLOCK` flag. None of these calls waits.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};

/// A descriptor that every process starts with.
#[derive(Clone, Copy)]
pub(crate) enum Standard {
    Input = 0,
    Output = 1,
    Error = 2,
}

impl Standard {
    pub(crate) fn fd(self) -> BorrowedFd<'static> {
        // SAFETY: any code may use these for the life of the process, as std's handles do.
        unsafe { BorrowedFd::borrow_raw(self as RawFd) }
    }

    pub(crate) fn file(self) -> ManuallyDrop<File> {
        // SAFETY: as above, and it is never closed.
        ManuallyDrop::new(unsafe { File::from_raw_fd(self as RawFd) })
    }
}

/// Says for each descriptor whether it has one of its `poll(2)` events, has failed or is hung up.
pub(crate) fn which_are_ready<'a>(
    fds: impl IntoIterator<Item = (BorrowedFd<'a>, i16)>,
) -> io::Result<impl Iterator<Item = bool>> {
    let mut entries: Vec<_> = fds.into_iter().map(|(fd, events)| entry(fd, events)).collect();
    poll(&mut entries)?;
    Ok(entries.into_iter().map(|entry| entry.revents != 0))
}

/// Which of `events` a descriptor has now, beside `POLLERR` and `POLLHUP`.
pub(crate) fn events(fd: BorrowedFd<'_>, events: i16) -> io::Result<i16> {
    let mut entries = [entry(fd, events)];
    poll(&mut entries).map(|()| entries[0].revents)
}

fn entry(fd: BorrowedFd<'_>, events: i16) -> libc::pollfd {
    libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 }
}

fn poll(entries: &mut [libc::pollfd]) -> io::Result<()> {
    // SAFETY: the pointer and length are those of `entries`.
    while unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, 0) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

/// Sets or clears `O_NONBLOCK`, and says whether it was set.
pub(crate) fn replace_nonblocking(fd: RawFd, on: bool) -> io::Result<bool> {
    let old = flags(fd)?;
    let new = if on { old | libc::O_NONBLOCK } else { old & !libc::O_NONBLOCK };
    // SAFETY: this command takes an integer and touches no memory.
    if new != old && unsafe { libc::fcntl(fd, libc::F_SETFL, new) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(old & libc::O_NONBLOCK != 0)
}

pub(in crate::sys) fn flags(fd: RawFd) -> io::Result<libc::c_int> {
    // SAFETY: this command takes no argument.
    match unsafe { libc::fcntl(fd, libc::F_GETFL) } {
        -1 => Err(io::Error::last_os_error()),
        flags => Ok(flags),
    }
}

/// What duplicates of a descriptor have in common. Descriptors that differ in it share no flags.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId {
    device: libc::dev_t,
    inode: libc::ino_t,
    /// Tells the two ends of a pipe apart.
    access: libc::c_int,
    /// False for eventfds, timerfds and the like, which all have the same inode.
    pub(crate) has_own_inode: bool,
}

impl FileId {
    pub(crate) fn of(fd: RawFd) -> io::Result<FileId> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: `status` is valid for writing.
        if unsafe { libc::fstat(fd, status.as_mut_ptr()) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the call has filled it in.
        let status = unsafe { status.assume_init() };
        Ok(FileId {
            device: status.st_dev,
            inode: status.st_ino,
            access: flags(fd)? & libc::O_ACCMODE,
            has_own_inode: status.st_ino != 0 && status.st_mode & libc::S_IFMT != 0,
        })
    }
}
