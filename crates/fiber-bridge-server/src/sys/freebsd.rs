//! What FreeBSD spells in its own way. `linux` says what each item means.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;

// `IP_SENDSRCADDR` is another name for the same number.
pub(super) use libc::{IP_RECVDSTADDR as V4_OPTION, IP_RECVDSTADDR as V4_MESSAGE};

pub(super) use self::send_queue as unsent;

pub(super) type V4Info = libc::in_addr;

pub(super) const HAS_V4_OPTION_ON_V6: bool = false;
pub(super) const ACCEPT_ERRORS: &[c_int] = &[];

pub(super) fn current_cpu() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sched_getcpu() }.max(0) as usize
}

pub(super) fn local_address(info: V4Info) -> Ipv4Addr {
    info.s_addr.to_ne_bytes().into()
}

pub(super) fn sending_from(address: libc::in_addr) -> V4Info {
    address
}

pub(super) fn send_queue(socket: RawFd) -> c_int {
    let mut length: c_int = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(socket, libc::FIONWRITE, &raw mut length) };
    length
}
