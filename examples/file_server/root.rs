//! The directory that is served, and that no path can leave.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Status;

const NOT_FOUND: Status = "404 Not Found";
const UNAVAILABLE: Status = "503 Service Unavailable";

pub struct Root(OwnedFd);

impl Root {
    pub fn open(directory: &str) -> io::Result<Root> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = Root(fs::open(directory, flags, Mode::empty())?);
        // Fails now, and not at each request, on a kernel older than Linux 5.6.
        root.beneath(Path::new("."))?;
        Ok(root)
    }

    /// Opens a regular file, and returns it with its length.
    pub fn file(&self, path: &Path) -> Result<(File, u64), Status> {
        let file = self.beneath(path).map_err(|error| match error {
            Errno::ACCESS => "403 Forbidden",
            Errno::AGAIN | Errno::MFILE | Errno::NFILE | Errno::NOMEM => UNAVAILABLE,
            _ => NOT_FOUND,
        })?;
        let metadata = file.metadata().map_err(|_| UNAVAILABLE)?;
        metadata.is_file().then_some((file, metadata.len())).ok_or(NOT_FOUND)
    }

    /// The kernel does the confining as it walks the path, through `..` and symbolic links alike,
    /// so nothing can be swapped between a check and the opening.
    fn beneath(&self, path: &Path) -> Result<File, Errno> {
        // Without `NONBLOCK`, opening a FIFO would wait for its writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let open = || fs::openat2(&self.0, path, flags, Mode::empty(), confined);
        // `EAGAIN` means that a rename anywhere on the system has raced with a `..`.
        let mut attempts = std::iter::repeat_with(open).take(64);
        let opened = attempts.find(|attempt| !matches!(attempt, Err(Errno::AGAIN)));
        opened.unwrap_or(Err(Errno::AGAIN)).map(File::from)
    }
}
