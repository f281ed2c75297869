//! The two protocols differ in what a message is, and in how large one may be.

use std::net::SocketAddr;

/// What a [`Session`](super::Session) runs over. That has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// A stream of bytes, of which none is lost.
    Tcp,
    /// Datagrams, which keep their boundaries and may be lost.
    Udp,
}

/// What is left of an IP packet after its headers.
pub(super) fn largest_datagram(peer: SocketAddr) -> usize {
    if peer.ip().to_canonical().is_ipv4() { 65_507 } else { 65_527 }
}
