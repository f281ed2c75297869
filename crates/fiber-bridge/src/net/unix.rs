//! This file has the three kinds of Unix domain socket.
//!
//! The kernel reports room in another socket's queue only to those that are connected to it. So
//! `connect` and `send_to` go by the clock when they have to wait.

use std::io;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::time::Duration;

use socket2::SockRef;

use super::socket::{Kind, Socket, datagrams, forward, socket, timeouts};
use super::stream::stream;
use super::tcp::{Incoming, accepted};
use crate::context::block_on_io;
use crate::driver::Direction;
use crate::io::{Limit, block_on_write, retry_by_clock};

/// Accepts connections on a path or an abstract name, as [`std::os::unix::net::UnixListener`] does.
///
/// ```
/// use fiber_bridge::net::{UnixListener, UnixStream};
/// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
/// # std::fs::create_dir(&dir)?;
///
/// let listener = UnixListener::bind(dir.join("socket"))?;
/// let client = UnixStream::connect(dir.join("socket"))?;
/// let (_server, _peer) = listener.accept()?;
/// assert_eq!(client.peer_addr()?.as_pathname(), listener.local_addr()?.as_pathname());
/// # std::fs::remove_dir_all(dir)?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UnixListener(Socket<net::UnixListener>);

impl UnixListener {
    /// Listens on a path, which must not exist. It is not removed afterwards.
    /// [`UnixListener`] has an example.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixListener> {
        made(net::UnixListener::bind(path)?).map(Self)
    }

    /// Listens on an address.
    ///
    /// ```
    /// use std::os::unix::net::SocketAddr;
    /// use fiber_bridge::net::{UnixListener, UnixStream};
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// let address = SocketAddr::from_pathname(dir.join("socket"))?;
    /// let listener = UnixListener::bind_addr(&address)?;
    /// let _client = UnixStream::connect_addr(&address)?;
    /// assert!(listener.incoming().next().unwrap().is_ok());
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn bind_addr(address: &SocketAddr) -> io::Result<UnixListener> {
        made(net::UnixListener::bind_addr(address)?).map(Self)
    }

    /// Waits for a connection, and returns it with its peer's address.
    /// [`UnixListener`] has an example.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        block_on_io(self.accept_async())
    }

    /// The future of [`accept`](Self::accept).
    pub async fn accept_async(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (stream, peer) = self.0.accept(net::UnixListener::accept).await?;
        Ok((UnixStream(made(stream)?), peer))
    }

    /// Calls [`accept`](Self::accept) for ever. [`bind_addr`](Self::bind_addr) has an example.
    pub fn incoming(&self) -> impl Iterator<Item = io::Result<UnixStream>> {
        Incoming(self)
    }

    /// The stream of [`incoming`](Self::incoming).
    pub fn incoming_async(&self) -> impl futures::Stream<Item = io::Result<UnixStream>> + Unpin {
        accepted(|| self.accept_async())
    }

    forward! {
        /// The address that it listens on. [`UnixListener`] has an example.
        fn local_addr(&self) -> SocketAddr;
    }
}

socket!(UnixListener, net::UnixListener);

impl Iterator for Incoming<'_, UnixListener> {
    type Item = io::Result<UnixStream>;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Box<dyn Iterator<Item = Self::Item> + Send + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.incoming())
    }
}

/// A local connection, as [`std::os::unix::net::UnixStream`] is.
///
/// It and references to it implement [`Read`](io::Read), [`Write`](io::Write) and their twins in
/// [`futures::io`].
///
/// ```
/// use std::io::Write;
/// use fiber_bridge::{fiber, net::UnixStream};
///
/// let (near, mut far) = UnixStream::pair()?;
/// fiber::spawn(move || far.write_all(b"hello"));
/// assert_eq!(std::io::read_to_string(near)?, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UnixStream(pub(super) Socket<net::UnixStream>);

impl UnixStream {
    /// Connects to a path. It waits while the listener's backlog is full.
    /// [`UnixListener`] has an example.
    #[track_caller]
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<UnixStream> {
        block_on_io(Self::connect_async(path))
    }

    /// The future of [`connect`](Self::connect).
    pub async fn connect_async<P: AsRef<Path>>(path: P) -> io::Result<UnixStream> {
        Self::connect_addr_async(&SocketAddr::from_pathname(path)?).await
    }

    /// Connects to an address. It waits while the listener's backlog is full.
    /// [`UnixDatagram::unbound`] has an example.
    #[track_caller]
    pub fn connect_addr(address: &SocketAddr) -> io::Result<UnixStream> {
        block_on_io(Self::connect_addr_async(address))
    }

    /// The future of [`connect_addr`](Self::connect_addr).
    pub async fn connect_addr_async(address: &SocketAddr) -> io::Result<UnixStream> {
        let stream = retry_by_clock(None, || mio::net::UnixStream::connect_addr(address)).await?;
        Ok(UnixStream(Socket::new(stream.into())))
    }

    /// Makes two streams that are connected to each other. [`UnixStream`] has an example.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        let (one, other) = mio::net::UnixStream::pair()?;
        Ok((UnixStream(Socket::new(one.into())), UnixStream(Socket::new(other.into()))))
    }

    forward! {
        /// The address of this end. [`UnixListener`] has an example.
        fn local_addr(&self) -> SocketAddr;
        /// The address of the other end. [`UnixListener`] has an example.
        fn peer_addr(&self) -> SocketAddr;
    }
}

socket!(UnixStream, net::UnixStream);
stream!(UnixStream);

/// A local datagram socket, as [`std::os::unix::net::UnixDatagram`] is. Nothing is lost: a sender
/// waits while the receiver's queue is full.
///
/// ```
/// use fiber_bridge::net::UnixDatagram;
///
/// let (near, far) = UnixDatagram::pair()?;
/// far.send(b"ping")?;
/// assert_eq!(near.recv(&mut [0; 16])?, 4);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UnixDatagram(Socket<net::UnixDatagram>);

impl UnixDatagram {
    /// Binds to a path, which must not exist. It is not removed afterwards.
    /// [`UnixListener`] has an example.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixDatagram> {
        made(net::UnixDatagram::bind(path)?).map(Self)
    }

    /// Binds to an address. [`unbound`](Self::unbound) has an example.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<UnixDatagram> {
        made(net::UnixDatagram::bind_addr(address)?).map(Self)
    }

    /// Makes a socket with no address.
    ///
    /// ```
    /// use std::os::unix::net::SocketAddr;
    /// use fiber_bridge::net::{Shutdown, UnixDatagram};
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// let address = SocketAddr::from_pathname(dir.join("log"))?;
    /// let (log, client) = (UnixDatagram::bind_addr(&address)?, UnixDatagram::unbound()?);
    /// client.send_to(b"one", dir.join("log"))?;
    /// client.send_to_addr(b"three", &address)?;
    /// assert_eq!((log.recv(&mut [0; 16])?, log.recv(&mut [0; 16])?), (3, 5));
    /// client.connect_addr(&address)?;
    /// client.shutdown(Shutdown::Write)?;
    /// assert!(client.send(b"late").is_err());
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn unbound() -> io::Result<UnixDatagram> {
        made(net::UnixDatagram::unbound()?).map(Self)
    }

    /// Makes two sockets that are connected to each other. [`UnixDatagram`] has an example.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (one, other) = net::UnixDatagram::pair()?;
        Ok((Self(made(one)?), Self(made(other)?)))
    }

    /// Makes the socket at a path the only peer. [`UnixListener`] has an example.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Makes the socket at an address the only peer. [`unbound`](Self::unbound) has an example.
    pub fn connect_addr(&self, address: &SocketAddr) -> io::Result<()> {
        // The last peer may have been full, and this one will not say that it is not.
        self.0.std.connect_addr(address).inspect(|()| self.0.source.rouse())
    }

    /// Sends a datagram to a path. [`unbound`](Self::unbound) has an example.
    #[track_caller]
    pub fn send_to<P: AsRef<Path>>(&self, buf: &[u8], path: P) -> io::Result<usize> {
        block_on_write(Some(&self.0.source.target), self.send_to_async(buf, path))
    }

    /// The future of [`send_to`](Self::send_to).
    pub async fn send_to_async<P: AsRef<Path>>(&self, buf: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr_async(buf, &SocketAddr::from_pathname(path)?).await
    }

    /// Sends a datagram to an address. [`unbound`](Self::unbound) has an example.
    #[track_caller]
    pub fn send_to_addr(&self, buf: &[u8], address: &SocketAddr) -> io::Result<usize> {
        block_on_write(Some(&self.0.source.target), self.send_to_addr_async(buf, address))
    }

    /// The future of [`send_to_addr`](Self::send_to_addr).
    pub async fn send_to_addr_async(&self, buf: &[u8], address: &SocketAddr) -> io::Result<usize> {
        let socket = &self.0;
        let no_wait = socket.forbids_waiting().then_some(Duration::ZERO);
        let limit = no_wait.or_else(|| socket.duration(Direction::Write));
        retry_by_clock(limit, || self.0.std.send_to_addr(buf, address)).await
    }

    /// Ends receiving, sending or both, and wakes the jobs that wait for that.
    /// [`unbound`](Self::unbound) has an example.
    pub fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
        self.0.std.shutdown(how).inspect(|()| self.0.source.rouse())
    }

    datagrams!();
}

socket!(UnixDatagram, net::UnixDatagram);

/// Wraps a socket that std has just made for this library.
fn made<T: Kind>(socket: T) -> io::Result<Socket<T>> {
    SockRef::from(&socket).set_nonblocking(true)?;
    Ok(Socket::new(socket))
}

/// No bytes, from an unnamed address.
fn from_nobody() -> io::Result<(usize, SocketAddr)> {
    Ok((0, SocketAddr::from_pathname("")?))
}
