//! `O_NONBLOCK` stays set for only as long as it is needed.
//!
//! The flag belongs to an open file and not to a descriptor, so a shell, a parent process and every
//! duplicate see it, and their blocking calls fail if it is left behind. It may be cleared only
//! when no other user in this process relies on it: standard input and output are often one open
//! file. So the users of each file are counted, and one that set the flag but leaves early hands
//! the clearing on to the last.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use crate::sys::Process;
use crate::sys::descriptor::{FileId, replace_nonblocking};
use crate::sys::lock::Mutex;

static FILES: Mutex<BTreeMap<FileId, Users>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Users {
    /// Those that set the flag. No two of them have the same open file.
    setters: usize,
    /// Those that found it set, and so may have the open file of a setter.
    finders: usize,
    /// A setter has left without clearing it.
    is_owed: bool,
}

/// Keeps a descriptor non-blocking. It must be dropped before that is closed.
pub(crate) struct Nonblocking {
    fd: RawFd,
    file: FileId,
    is_setter: bool,
    restores: bool,
    /// A forked child that drops its copy must leave the flag to its parent.
    process: Process,
}

impl Nonblocking {
    pub(crate) fn set(fd: BorrowedFd<'_>) -> io::Result<Nonblocking> {
        Nonblocking::join(fd, |fd| replace_nonblocking(fd, true).map(|was_set| !was_set))
    }

    /// Takes on the clearing of a flag that this library set when it made the descriptor.
    pub(crate) fn own(fd: BorrowedFd<'_>) -> io::Result<Nonblocking> {
        Nonblocking::join(fd, |_| Ok(true))
    }

    fn join(fd: BorrowedFd<'_>, set: fn(RawFd) -> io::Result<bool>) -> io::Result<Nonblocking> {
        let fd = fd.as_raw_fd();
        let (file, mut files) = (FileId::of(fd)?, FILES.lock());
        let is_setter = set(fd)?;
        let users = files.entry(file).or_default();
        *users.count(is_setter) += 1;
        Ok(Nonblocking { fd, file, is_setter, restores: true, process: Process::current() })
    }

    /// Ends this through `fd`, a duplicate that has outlived the first descriptor.
    pub(crate) fn end(mut self, fd: RawFd, restores: bool) {
        (self.fd, self.restores) = (fd, restores);
    }
}

impl Users {
    fn count(&mut self, is_setter: bool) -> &mut usize {
        if is_setter { &mut self.setters } else { &mut self.finders }
    }
}

impl Drop for Nonblocking {
    fn drop(&mut self) {
        if self.process.is_ancestor() {
            return;
        }
        let mut files = FILES.lock();
        let users = files.get_mut(&self.file).expect("it has this user");
        *users.count(self.is_setter) -= 1;
        let is_last = users.setters + users.finders == 0;
        let clears = if self.is_setter { users.finders == 0 } else { is_last && users.is_owed };
        if self.restores && clears {
            let _nobody_to_tell = replace_nonblocking(self.fd, false);
        }
        users.is_owed |= self.restores && self.is_setter && !clears && self.file.has_own_inode;
        if is_last {
            files.remove(&self.file);
        }
    }
}
