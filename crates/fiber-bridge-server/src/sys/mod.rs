//! The calls into libc, behind safe interfaces. None of them waits.
//!
//! `os` is the file of the operating system that is being built for. The rest is POSIX.

pub(crate) mod datagram;
#[cfg_attr(target_os = "freebsd", path = "freebsd.rs")]
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;
pub(crate) mod stream;

use std::ffi::c_int;
use std::io;

/// The number of the processor that this thread is on, or was on a moment ago.
pub(crate) fn current_cpu() -> usize {
    os::current_cpu()
}

/// Whether an error of `accept` is one of those that the network or a firewall has for the
/// connection that was next, after which `accept(2)` says to try again.
pub(crate) fn is_about_one_connection(error: &io::Error) -> bool {
    const CODES: [c_int; 9] = [
        libc::EPERM,
        libc::ETIMEDOUT,
        libc::ENETDOWN,
        libc::EPROTO,
        libc::ENOPROTOOPT,
        libc::EHOSTDOWN,
        libc::EHOSTUNREACH,
        libc::EOPNOTSUPP,
        libc::ENETUNREACH,
    ];
    error
        .raw_os_error()
        .is_some_and(|code| CODES.contains(&code) || os::ACCEPT_ERRORS.contains(&code))
}
