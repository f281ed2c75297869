//! What the reactor needs beside mio.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use mio::Interest;

pub(crate) use super::oneshot::OneshotPoll;

pub(crate) const READING: Interest = Interest::READABLE;
pub(crate) const REPORTS_URGENT_DATA: bool = false;

/// epoll refuses with the first of these, and kqueue with whichever the device's driver prefers.
pub(crate) fn is_unwatchable(error: &io::Error) -> bool {
    use libc::{EINVAL, ENODEV, ENOTSUP, EOPNOTSUPP, EPERM};
    error
        .raw_os_error()
        .is_some_and(|code| [EPERM, EINVAL, ENODEV, ENOTSUP, EOPNOTSUPP].contains(&code))
}

/// As on Linux, but the timeout is rounded up to whole milliseconds.
pub(crate) fn wait_readable(fds: &mut Vec<RawFd>, timeout: Option<Duration>) {
    let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = fds.drain(..).map(entry).collect();
    let millis = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32;
    // SAFETY: the pointer and length are those of `entries`.
    let count =
        unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout.map_or(-1, millis)) };
    let has_failed = count < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted;
    fds.extend(
        entries.iter().filter(|entry| has_failed || entry.revents != 0).map(|entry| entry.fd),
    );
}
