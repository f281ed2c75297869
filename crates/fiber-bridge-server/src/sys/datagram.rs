//! Datagrams together with the local address that they came to, or are to leave from.
//!
//! A socket that is bound to a wildcard sends from whichever address the route suggests. A peer
//! that called another of the host's addresses drops such a reply. The packet-info control
//! messages of `ip(7)` and `ipv6(7)` tell the address that it called, and set it for the reply.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem};

use socket2::SockAddr;

use super::os;

/// The local address from which to answer a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ReplySource {
    /// The kernel is to choose.
    Any,
    V4(Ipv4Addr),
    /// With the index of its interface if it is link-local, and otherwise zero.
    V6(Ipv6Addr, u32),
}

/// Room for a control message of each IP version, with the alignment of their headers.
type Control = [usize; 16];

/// Has [`receive`] tell the local address, if the socket has more than one.
pub(crate) fn report_local_address(socket: &UdpSocket) -> io::Result<()> {
    let address = socket.local_addr()?;
    if !address.ip().to_canonical().is_unspecified() {
        return Ok(());
    }
    // An IPv6 socket gets IPv4 datagrams too.
    if address.is_ipv4() || os::HAS_V4_OPTION_ON_V6 {
        turn_on(socket, libc::IPPROTO_IP, os::V4_OPTION)?;
    }
    if address.is_ipv6() {
        turn_on(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)?;
    }
    Ok(())
}

fn turn_on(socket: &UdpSocket, level: c_int, option: c_int) -> io::Result<()> {
    let on: c_int = 1;
    let (value, length) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the pointer and length are those of `on`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Takes a datagram, and returns its length, its sender, and where to answer it from.
pub(crate) fn receive(
    socket: &UdpSocket,
    buffer: &mut [u8],
) -> io::Result<(usize, SocketAddr, ReplySource)> {
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: both hold only integers and pointers.
    let (mut message, mut control): (libc::msghdr, Control) = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    message.msg_control = control.as_mut_ptr().cast();
    message.msg_controllen = size_of::<Control>() as _;
    // SAFETY: each pointer in `message` is valid for the length beside it, and the kernel's length
    // of the address is passed back.
    let (length, peer) = unsafe {
        SockAddr::try_init(|address, address_length| {
            (message.msg_name, message.msg_namelen) = (address.cast(), *address_length);
            let length = libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0);
            *address_length = message.msg_namelen;
            usize::try_from(length).map_err(|_| io::Error::last_os_error())
        })
    }?;
    // SAFETY: the kernel has filled `control` in, and it is still alive.
    let source = unsafe { reply_source(&message) };
    Ok((length, peer.as_socket().ok_or(io::ErrorKind::InvalidData)?, source))
}

/// # Safety
///
/// `message` must point to the control messages that `recvmsg` wrote, and none may be cut short.
unsafe fn reply_source(message: &libc::msghdr) -> ReplySource {
    let mut source = ReplySource::Any;
    // SAFETY: the caller vouches for the headers, and each says of which type its data is.
    unsafe {
        let mut header = libc::CMSG_FIRSTHDR(message);
        while !header.is_null() {
            let data = libc::CMSG_DATA(header);
            match ((*header).cmsg_level, (*header).cmsg_type) {
                // This one wins, because for a broadcast Linux names an address of the interface.
                (libc::IPPROTO_IP, os::V4_MESSAGE) => {
                    let address = os::local_address(data.cast::<os::V4Info>().read_unaligned());
                    let is_for_many = address.is_broadcast() || address.is_multicast();
                    return if is_for_many { ReplySource::Any } else { ReplySource::V4(address) };
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let info = data.cast::<libc::in6_pktinfo>().read_unaligned();
                    let address = Ipv6Addr::from(info.ipi6_addr.s6_addr);
                    let scope = if address.is_unicast_link_local() { info.ipi6_ifindex } else { 0 };
                    if !address.is_multicast() {
                        source = ReplySource::V6(address, scope);
                    }
                }
                _ => {}
            }
            header = libc::CMSG_NXTHDR(message, header);
        }
    }
    source
}

pub(crate) fn send(
    socket: &UdpSocket,
    datagram: &[u8],
    peer: SocketAddr,
    source: ReplySource,
) -> io::Result<usize> {
    let sent = match source {
        ReplySource::Any => return socket.send_to(datagram, peer),
        ReplySource::V4(address) => {
            let address = libc::in_addr { s_addr: u32::from_ne_bytes(address.octets()) };
            let kind = (libc::IPPROTO_IP, os::V4_MESSAGE);
            send_with(socket, datagram, peer, kind, os::sending_from(address))
        }
        ReplySource::V6(address, ipi6_ifindex) => {
            let ipi6_addr = libc::in6_addr { s6_addr: address.octets() };
            let info = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex };
            send_with(socket, datagram, peer, (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO), info)
        }
    };
    match sent {
        // macOS and FreeBSD report a subnet's broadcast address, and then refuse it as a source.
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            socket.send_to(datagram, peer)
        }
        sent => sent,
    }
}

/// Sends a datagram with one control message.
fn send_with<T>(
    socket: &UdpSocket,
    datagram: &[u8],
    peer: SocketAddr,
    (level, kind): (c_int, c_int),
    info: T,
) -> io::Result<usize> {
    const { assert!(size_of::<T>() <= size_of::<Control>() / 2) };

    let peer = SockAddr::from(peer);
    let iov_base = datagram.as_ptr().cast_mut().cast();
    let mut data = libc::iovec { iov_base, iov_len: datagram.len() };
    // SAFETY: both hold only integers and pointers.
    let (mut message, mut control): (libc::msghdr, Control) = unsafe { mem::zeroed() };
    (message.msg_name, message.msg_namelen) = (peer.as_ptr().cast_mut().cast(), peer.len());
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    message.msg_control = control.as_mut_ptr().cast();
    // SAFETY: `control` has room for a header and a `T`. Each pointer in `message` is valid for the
    // length beside it, and the kernel only reads through them.
    let sent = unsafe {
        message.msg_controllen = libc::CMSG_SPACE(size_of::<T>() as _) as _;
        let header = libc::CMSG_FIRSTHDR(&raw const message);
        ((*header).cmsg_level, (*header).cmsg_type) = (level, kind);
        (*header).cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
        libc::CMSG_DATA(header).cast::<T>().write_unaligned(info);
        libc::sendmsg(socket.as_raw_fd(), &raw const message, 0)
    };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}
