//! This file has UDP sockets. What they share with Unix datagram sockets is in the macros of
//! `socket`.

use std::future::ready;
use std::io;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::ToSocketAddrs;
use super::address::{first, try_each};
use super::socket::{Socket, datagrams, forward, socket, timeouts};
use crate::context::block_on_io;
use crate::driver::Direction;
use crate::io::block_on_write;

/// A UDP socket, as [`std::net::UdpSocket`] is.
///
/// ```
/// use fiber_bridge::net::UdpSocket;
///
/// let (near, far) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// far.send_to(b"ping", near.local_addr()?)?;
/// assert_eq!(near.recv_from(&mut [0; 16])?, (4, far.local_addr()?));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UdpSocket(Socket<net::UdpSocket>);

impl UdpSocket {
    /// Binds to the first of the addresses that works. [`UdpSocket`] has an example.
    #[track_caller]
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<UdpSocket> {
        block_on_io(Self::bind_async(address))
    }

    /// The future of [`bind`](Self::bind).
    pub async fn bind_async<A: ToSocketAddrs>(address: A) -> io::Result<UdpSocket> {
        let socket = try_each(address, |one| ready(mio::net::UdpSocket::bind(one))).await?;
        Ok(UdpSocket(Socket::new(socket.into())))
    }

    /// Makes the first of the addresses that works the only peer.
    /// [`peek`](Self::peek) has an example.
    #[track_caller]
    pub fn connect<A: ToSocketAddrs>(&self, address: A) -> io::Result<()> {
        block_on_io(self.connect_async(address))
    }

    /// The future of [`connect`](Self::connect).
    pub async fn connect_async<A: ToSocketAddrs>(&self, address: A) -> io::Result<()> {
        try_each(address, |one| ready(self.0.std.connect(one))).await
    }

    /// Sends a datagram to the first of the addresses. [`UdpSocket`] has an example.
    #[track_caller]
    pub fn send_to<A: ToSocketAddrs>(&self, buf: &[u8], address: A) -> io::Result<usize> {
        block_on_write(Some(&self.0.source.target), self.send_to_async(buf, address))
    }

    /// The future of [`send_to`](Self::send_to).
    pub async fn send_to_async<A: ToSocketAddrs>(
        &self,
        buf: &[u8],
        address: A,
    ) -> io::Result<usize> {
        let address = first(address).await?;
        self.0.call(Direction::Write, |socket| socket.send_to(buf, address)).await
    }

    /// [`recv`](Self::recv) that leaves the datagram queued.
    ///
    /// ```
    /// let socket = fiber_bridge::net::UdpSocket::bind("127.0.0.1:0")?;
    /// socket.connect(socket.local_addr()?)?;
    /// socket.send(b"ping")?;
    /// assert_eq!(socket.peek(&mut [0; 16])?, 4);
    /// assert_eq!(socket.peek_from(&mut [0; 16])?, (4, socket.peer_addr()?));
    /// assert_eq!(socket.recv(&mut [0; 16])?, 4);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        block_on_io(self.peek_async(buf))
    }

    /// The future of [`peek`](Self::peek).
    pub async fn peek_async(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.receive(|socket| socket.peek(buf), || Ok(0)).await
    }

    /// [`recv_from`](Self::recv_from) that leaves the datagram queued.
    /// [`peek`](Self::peek) has an example.
    #[track_caller]
    pub fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        block_on_io(self.peek_from_async(buf))
    }

    /// The future of [`peek_from`](Self::peek_from).
    pub async fn peek_from_async(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.receive(|socket| socket.peek_from(buf), from_nobody).await
    }

    datagrams!();

    forward! {
        /// Sets `SO_BROADCAST`.
        ///
        /// ```
        /// let socket = fiber_bridge::net::UdpSocket::bind("127.0.0.1:0")?;
        /// socket.set_broadcast(true)?;
        /// socket.set_ttl(8)?;
        /// assert_eq!((socket.broadcast()?, socket.ttl()?), (true, 8));
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn set_broadcast(&self, broadcast: bool) -> ();
        /// Gets `SO_BROADCAST`. [`set_broadcast`](Self::set_broadcast) has an example.
        fn broadcast(&self) -> bool;
        /// Sets `IP_TTL`. [`set_broadcast`](Self::set_broadcast) has an example.
        fn set_ttl(&self, ttl: u32) -> ();
        /// Gets `IP_TTL`. [`set_broadcast`](Self::set_broadcast) has an example.
        fn ttl(&self) -> u32;
        /// Sets `IP_MULTICAST_LOOP`. [`join_multicast_v4`](Self::join_multicast_v4) has an example.
        fn set_multicast_loop_v4(&self, on: bool) -> ();
        /// Gets `IP_MULTICAST_LOOP`. [`join_multicast_v4`](Self::join_multicast_v4) has an example.
        fn multicast_loop_v4(&self) -> bool;
        /// Sets `IP_MULTICAST_TTL`. [`join_multicast_v4`](Self::join_multicast_v4) has an example.
        fn set_multicast_ttl_v4(&self, ttl: u32) -> ();
        /// Gets `IP_MULTICAST_TTL`. [`join_multicast_v4`](Self::join_multicast_v4) has an example.
        fn multicast_ttl_v4(&self) -> u32;
        /// Sets `IPV6_MULTICAST_LOOP`.
        /// [`join_multicast_v4`](Self::join_multicast_v4) has an example for IPv4.
        fn set_multicast_loop_v6(&self, on: bool) -> ();
        /// Gets `IPV6_MULTICAST_LOOP`.
        /// [`join_multicast_v4`](Self::join_multicast_v4) has an example for IPv4.
        fn multicast_loop_v6(&self) -> bool;
        /// Joins an IPv4 multicast group on the interface with that address.
        ///
        /// ```
        /// use fiber_bridge::net::{Ipv4Addr, UdpSocket};
        ///
        /// let (socket, group) = (UdpSocket::bind("127.0.0.1:0")?, Ipv4Addr::new(239, 0, 0, 1));
        /// socket.set_multicast_loop_v4(true)?;
        /// socket.set_multicast_ttl_v4(0)?;
        /// assert_eq!((socket.multicast_loop_v4()?, socket.multicast_ttl_v4()?), (true, 0));
        /// socket.join_multicast_v4(&group, &Ipv4Addr::LOCALHOST)?;
        /// socket.leave_multicast_v4(&group, &Ipv4Addr::LOCALHOST)?;
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn join_multicast_v4(&self, group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Leaves an IPv4 multicast group.
        /// [`join_multicast_v4`](Self::join_multicast_v4) has an example.
        fn leave_multicast_v4(&self, group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins an IPv6 multicast group on the interface with that index.
        /// [`join_multicast_v4`](Self::join_multicast_v4) has an example for IPv4.
        fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> ();
        /// Leaves an IPv6 multicast group.
        /// [`join_multicast_v4`](Self::join_multicast_v4) has an example for IPv4.
        fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> ();
    }
}

socket!(UdpSocket, net::UdpSocket);

/// The kernel names no sender after a shutdown, and an IP address cannot say so.
fn from_nobody() -> io::Result<(usize, SocketAddr)> {
    Err(io::Error::new(io::ErrorKind::InvalidInput, "receiving has been shut down"))
}
