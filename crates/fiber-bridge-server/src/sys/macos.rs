//! What macOS spells in its own way. `linux` says what each item means.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;

pub(super) use libc::{IP_PKTINFO as V4_OPTION, IP_PKTINFO as V4_MESSAGE};

pub(super) use self::send_queue as unsent;

pub(super) type V4Info = libc::in_pktinfo;

pub(super) const HAS_V4_OPTION_ON_V6: bool = false;
pub(super) const ACCEPT_ERRORS: &[c_int] = &[];

pub(super) fn current_cpu() -> usize {
    let mut number = 0;
    // SAFETY: `number` is valid for writing.
    unsafe { libc::pthread_cpu_number_np(&mut number) };
    number
}

pub(super) fn local_address(info: V4Info) -> Ipv4Addr {
    info.ipi_addr.s_addr.to_ne_bytes().into()
}

pub(super) fn sending_from(address: libc::in_addr) -> V4Info {
    libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address }
}

pub(super) fn send_queue(socket: RawFd) -> c_int {
    let (mut length, mut size): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    let value = (&raw mut length).cast();
    // SAFETY: the pointer and size are those of `length`.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_NWRITE, value, &mut size) };
    length
}
