//! What Linux spells in its own way. `macos` and `freebsd` have the same items.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;

/// The option that asks for an IPv4 datagram's local address, and the type of the control message
/// that tells or sets it.
pub(super) use libc::{IP_PKTINFO as V4_OPTION, IP_PKTINFO as V4_MESSAGE};

/// What that control message holds.
pub(super) type V4Info = libc::in_pktinfo;

/// Whether an IPv6 socket takes [`V4_OPTION`] for its IPv4 datagrams.
pub(super) const HAS_V4_OPTION_ON_V6: bool = true;
/// The errors of `accept` that only this system has for one connection.
pub(super) const ACCEPT_ERRORS: &[c_int] = &[libc::ENONET];

pub(super) fn current_cpu() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sched_getcpu() }.max(0) as usize
}

/// For a broadcast, this is an address of the interface.
pub(super) fn local_address(info: V4Info) -> Ipv4Addr {
    info.ipi_spec_dst.s_addr.to_ne_bytes().into()
}

pub(super) fn sending_from(address: libc::in_addr) -> V4Info {
    libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address }
}

/// What has been written to a stream socket, and that its peer has not taken yet.
pub(super) fn send_queue(socket: RawFd) -> c_int {
    ask(socket, libc::TIOCOUTQ)
}

/// The part of a TCP socket's [`send_queue`] that has not been sent, or else all of it.
pub(super) fn unsent(socket: RawFd) -> c_int {
    ask(socket, libc::SIOCOUTQNSD as _)
}

fn ask(socket: RawFd, request: libc::Ioctl) -> c_int {
    let mut length = 0;
    // SAFETY: both requests write one `int`.
    unsafe { libc::ioctl(socket, request, &raw mut length) };
    length
}
