//! What the reactor needs beside mio.

use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, ptr};

use mio::Interest;

pub(crate) use super::oneshot::OneshotPoll;

/// What a reader asks a reactor for.
pub(crate) const READING: Interest = Interest::READABLE.add(Interest::PRIORITY);
/// Whether [`READING`] includes urgent data, at which a read stops short.
pub(crate) const REPORTS_URGENT_DATA: bool = true;

/// Whether this is how a registration fails for a regular file, or a device that has no readiness.
pub(crate) fn is_unwatchable(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EPERM)
}

/// Sleeps until one of `fds` is readable, broken or closed, and leaves those that may be. If the kernel
/// refuses the call, that is all of them. The timeout is not rounded.
pub(crate) fn wait_readable(fds: &mut Vec<RawFd>, timeout: Option<Duration>) {
    let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = fds.drain(..).map(entry).collect();
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the pointer and length are those of `entries`, and the timeout is valid or null.
    let count =
        unsafe { libc::ppoll(entries.as_mut_ptr(), entries.len() as _, timeout, ptr::null()) };
    let has_failed = count < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted;
    fds.extend(
        entries.iter().filter(|entry| has_failed || entry.revents != 0).map(|entry| entry.fd),
    );
}

pub(super) fn timespec(time: Duration) -> libc::timespec {
    let tv_sec = time.as_secs().min(i32::MAX as u64) as _;
    libc::timespec { tv_sec, tv_nsec: time.subsec_nanos() as _ }
}
