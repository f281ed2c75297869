//! This file has TCP listeners and streams. What they share with other sockets is in the macros of
//! `socket` and `stream`.

use std::future::ready;
use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::SockRef;

use super::ToSocketAddrs;
use super::address::try_each;
use super::options::refuse_zero;
use super::socket::{Socket, forward, socket, timeouts};
use super::stream::stream;
use crate::context::block_on_io;
use crate::driver::Direction;
use crate::io::{Operation, block_on_write};
use crate::sys;
use crate::time;

/// Accepts TCP connections, as [`std::net::TcpListener`] does.
///
/// ```
/// use std::io::{self, Write};
/// use fiber_bridge::fiber;
/// use fiber_bridge::net::{TcpListener, TcpStream};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let address = listener.local_addr()?;
/// fiber::spawn(move || {
///     for mut stream in listener.incoming().flatten() {
///         fiber::spawn(move || stream.write_all(b"hello"));
///     }
/// });
/// assert_eq!(io::read_to_string(TcpStream::connect(address)?)?, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct TcpListener(Socket<net::TcpListener>);

impl TcpListener {
    /// Listens on the first of the addresses that works, with `SO_REUSEADDR` and the longest
    /// backlog that the system allows. [`TcpListener`] has an example.
    #[track_caller]
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<TcpListener> {
        block_on_io(Self::bind_async(address))
    }

    /// The future of [`bind`](Self::bind).
    pub async fn bind_async<A: ToSocketAddrs>(address: A) -> io::Result<TcpListener> {
        let listener = try_each(address, |one| ready(mio::net::TcpListener::bind(one))).await?;
        SockRef::from(&listener).listen(i32::MAX)?;
        Ok(TcpListener(Socket::new(listener.into())))
    }

    /// Waits for a connection, and returns it with its peer's address.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::net::{TcpListener, TcpStream};
    ///
    /// let listener = TcpListener::bind("127.0.0.1:0")?;
    /// let client = TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_secs(60))?;
    /// let (stream, peer) = listener.accept()?;
    /// assert_eq!((stream.peer_addr()?, client.local_addr()?), (peer, peer));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors, the connection stays queued for a later call.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        block_on_io(self.accept_async())
    }

    /// The future of [`accept`](Self::accept).
    pub async fn accept_async(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let accept = |listener: &net::TcpListener| sys::socket::accept(listener.as_fd());
        let (stream, peer) = self.0.accept(accept).await?;
        let peer = peer.as_socket().ok_or(ErrorKind::InvalidInput)?;
        Ok((TcpStream(Socket::new(stream.into())), peer))
    }

    /// Calls [`accept`](Self::accept) for ever. [`TcpListener`] has an example.
    pub fn incoming(&self) -> impl Iterator<Item = io::Result<TcpStream>> {
        Incoming(self)
    }

    /// The stream of [`incoming`](Self::incoming).
    pub fn incoming_async(&self) -> impl futures::Stream<Item = io::Result<TcpStream>> + Unpin {
        accepted(|| self.accept_async())
    }

    forward! {
        /// The address that it listens on. [`TcpListener`] has an example.
        fn local_addr(&self) -> SocketAddr;
        /// Sets `IP_TTL`.
        ///
        /// ```
        /// let listener = fiber_bridge::net::TcpListener::bind("127.0.0.1:0")?;
        /// listener.set_ttl(8)?;
        /// assert_eq!(listener.ttl()?, 8);
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn set_ttl(&self, ttl: u32) -> ();
        /// Gets `IP_TTL`. [`set_ttl`](Self::set_ttl) has an example.
        fn ttl(&self) -> u32;
    }
}

socket!(TcpListener, net::TcpListener);

/// Accepts for ever. A closure would not pass its caller's location on to a stall report.
pub(super) struct Incoming<'a, L>(pub(super) &'a L);

impl Iterator for Incoming<'_, TcpListener> {
    type Item = io::Result<TcpStream>;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

/// The connections that `accept` gives, without their addresses.
pub(super) fn accepted<S, A, F: Future<Output = io::Result<(S, A)>>>(
    accept: impl FnMut() -> F,
) -> impl futures::Stream<Item = io::Result<S>> + Unpin {
    use futures::{StreamExt, TryFutureExt};
    Box::pin(futures::stream::repeat_with(accept).then(|next| next.map_ok(|(stream, _)| stream)))
}

/// A TCP connection, as [`std::net::TcpStream`] is.
///
/// It and references to it implement [`Read`](io::Read), [`Write`](io::Write) and their twins in
/// [`futures::io`]. The [module](super) has an example.
///
/// ```
/// use std::io::{self, Write};
/// use fiber_bridge::net::{TcpListener, TcpStream};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let stream = TcpStream::connect(listener.local_addr()?)?;
/// stream.set_nodelay(true)?;
/// stream.set_ttl(8)?;
/// assert_eq!((stream.nodelay()?, stream.ttl()?), (true, 8));
/// assert_ne!(stream.local_addr()?, stream.peer_addr()?);
///
/// listener.accept()?.0.write_all(b"hello")?;
/// assert_eq!(stream.peek(&mut [0])?, 1);
/// assert_eq!(io::read_to_string(stream)?, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct TcpStream(pub(super) Socket<net::TcpStream>);

impl TcpStream {
    /// Connects to the first of the addresses that answers, or gives the last one's error.
    /// [`TcpStream`] has an example.
    #[track_caller]
    pub fn connect<A: ToSocketAddrs>(address: A) -> io::Result<TcpStream> {
        block_on_io(Self::connect_async(address))
    }

    /// The future of [`connect`](Self::connect).
    pub async fn connect_async<A: ToSocketAddrs>(address: A) -> io::Result<TcpStream> {
        try_each(address, Self::connect_to).await
    }

    /// Connects to one address. [`TcpListener::accept`] has an example.
    ///
    /// # Errors
    ///
    /// `TimedOut` after `timeout`, and `InvalidInput` if that is zero.
    #[track_caller]
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        block_on_io(Self::connect_timeout_async(address, timeout))
    }

    /// The future of [`connect_timeout`](Self::connect_timeout).
    pub async fn connect_timeout_async(
        address: &SocketAddr,
        timeout: Duration,
    ) -> io::Result<TcpStream> {
        time::timeout(refuse_zero(timeout)?, Self::connect_to(*address)).await?
    }

    async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
        let socket = Socket::new(net::TcpStream::from(mio::net::TcpStream::connect(address)?));
        let outcome = |_| match socket.std.peer_addr() {
            Ok(_) => Ok(()),
            Err(_) => Err(socket.std.take_error()?.unwrap_or(ErrorKind::WouldBlock.into())),
        };
        Operation::new(&socket.source, Direction::Write, None, outcome).await?;
        Ok(TcpStream(socket))
    }

    /// Waits for data and copies it, but leaves it to be read. [`TcpStream`] has an example.
    #[track_caller]
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        block_on_io(self.peek_async(buf))
    }

    /// The future of [`peek`](Self::peek).
    pub async fn peek_async(&self, buf: &mut [u8]) -> io::Result<usize> {
        let peeked = self.0.call(Direction::Read, |stream| stream.peek(buf)).await;
        self.0.finish_read(buf.len(), peeked)
    }

    forward! {
        /// The address of this end. [`TcpStream`] has an example.
        fn local_addr(&self) -> SocketAddr;
        /// The address of the other end. [`TcpStream`] has an example.
        fn peer_addr(&self) -> SocketAddr;
        /// Sets `TCP_NODELAY`, which sends small writes at once. [`TcpStream`] has an example.
        fn set_nodelay(&self, nodelay: bool) -> ();
        /// Gets `TCP_NODELAY`. [`TcpStream`] has an example.
        fn nodelay(&self) -> bool;
        /// Sets `IP_TTL`. [`TcpStream`] has an example.
        fn set_ttl(&self, ttl: u32) -> ();
        /// Gets `IP_TTL`. [`TcpStream`] has an example.
        fn ttl(&self) -> u32;
    }
}

socket!(TcpStream, net::TcpStream);
stream!(TcpStream);
