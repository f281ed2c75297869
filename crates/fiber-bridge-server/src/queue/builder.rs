//! The builder collects the settings of a queue server or client, and starts either.

use std::io;
use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge::net::ToSocketAddrs;

use super::opener::Opener;
use super::shared::Settings;
use super::{Server, Session, tcp, udp};
use crate::settings::refuse_zero;

/// Settings for a [`Server`], or for a client's [`Session`] with no server.
///
/// ```
/// use fiber_bridge_server::queue::Builder;
///
/// let settings = Builder::new().inbound_bytes(4096).outbound_bytes(4096);
/// let server = settings.max_sessions(100).build()?;
/// let client = settings.connect_udp(server.listen_udp("127.0.0.1:0")?)?;
/// client.send(b"ping")?;
/// assert_eq!(server.next_event().unwrap().session().recv()?.unwrap(), b"ping");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Builder(Settings);

impl Builder {
    /// Returns the default settings. [`Builder`] has an example.
    pub fn new() -> Builder {
        Builder(Settings {
            max_sessions: 10_000,
            inbound_bytes: 256 * 1024,
            outbound_bytes: 256 * 1024,
            idle_timeout: None,
            linger: Duration::from_secs(30),
        })
    }

    /// Limits the sessions of each listener. One counts until it has ended and its events have
    /// been taken. The default is 10,000. [`Builder`] has an example.
    pub fn max_sessions(self, count: usize) -> Self {
        Builder(Settings { max_sessions: count, ..self.0 })
    }

    /// Limits what each session holds of what has arrived. A datagram counts as at least 32
    /// bytes. When a TCP connection is lost, what the kernel still holds is added all the same.
    /// The default is 256 KiB. [`Builder`] has an example.
    pub fn inbound_bytes(self, bytes: usize) -> Self {
        Builder(Settings { inbound_bytes: bytes, ..self.0 })
    }

    /// Limits what each session holds of what is to be sent, counted in the same way. The default
    /// is 256 KiB. [`Builder`] has an example.
    pub fn outbound_bytes(self, bytes: usize) -> Self {
        Builder(Settings { outbound_bytes: bytes, ..self.0 })
    }

    /// Closes a session, with a `TimedOut` error, when its peer has sent nothing for this long.
    /// A TCP peer is not idle while it takes what is sent, or while a full queue holds it back.
    ///
    /// By default that is a minute for the sessions of a UDP listener, and others have no limit.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge_server::queue::Server;
    ///
    /// let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// let settings = Server::builder().idle_timeout(Duration::from_millis(5));
    /// let session = settings.linger(Duration::from_secs(1)).connect_tcp(silent.local_addr()?)?;
    /// assert_eq!(session.recv().unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn idle_timeout(self, limit: Duration) -> Self {
        Builder(Settings { idle_timeout: Some(limit), ..self.0 })
    }

    /// Sets how long a closed session waits for its peer to take more of what is queued, or
    /// after that to close its own side. The default is 30 seconds.
    /// [`idle_timeout`](Self::idle_timeout) has an example.
    pub fn linger(self, limit: Duration) -> Self {
        Builder(Settings { linger: limit, ..self.0 })
    }

    /// Makes a server on the current runtime, with no listener yet. [`Builder`] has an example.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is zero.
    pub fn build(self) -> io::Result<Server> {
        self.checked().map(Server::with_settings)
    }

    /// Connects a client on the current runtime. It has no events: [`Session::recv`] tells of
    /// data, the close and errors. [`idle_timeout`](Self::idle_timeout) has an example.
    ///
    /// # Errors
    ///
    /// If a setting is zero, or the connection cannot be made.
    #[track_caller]
    pub fn connect_tcp(self, address: impl ToSocketAddrs) -> io::Result<Session> {
        fiber::try_block_on(self.connect_tcp_async(address))?
    }

    /// The future of [`connect_tcp`](Self::connect_tcp).
    pub async fn connect_tcp_async(self, address: impl ToSocketAddrs) -> io::Result<Session> {
        let settings = self.checked()?;
        let (stream, peer) = tcp::connect(address).await?;
        Ok(tcp::start(&Opener::new(settings, None), stream, peer, None))
    }

    /// [`connect_tcp`](Self::connect_tcp) for UDP, to the first of the addresses. If nothing
    /// listens there, the session may fail with `ConnectionRefused` after a send.
    /// [`Builder`] has an example.
    ///
    /// # Errors
    ///
    /// If a setting is zero, the host has no address, or there is no route to it.
    #[track_caller]
    pub fn connect_udp(self, address: impl ToSocketAddrs) -> io::Result<Session> {
        fiber::try_block_on(self.connect_udp_async(address))?
    }

    /// The future of [`connect_udp`](Self::connect_udp).
    pub async fn connect_udp_async(self, address: impl ToSocketAddrs) -> io::Result<Session> {
        let settings = self.checked()?;
        let (socket, peer) = udp::connect(address).await?;
        Ok(udp::start(&Opener::new(settings, None), socket, peer))
    }

    fn checked(self) -> io::Result<Settings> {
        refuse_zero([
            ("max_sessions", self.0.max_sessions == 0),
            ("inbound_bytes", self.0.inbound_bytes == 0),
            ("outbound_bytes", self.0.outbound_bytes == 0),
            ("idle_timeout", self.0.idle_timeout == Some(Duration::ZERO)),
            ("linger", self.0.linger.is_zero()),
        ])?;
        Ok(self.0)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Builder::new()
    }
}

impl Server {
    /// Makes a server on the current runtime, with the default settings and no listener yet.
    /// [`Builder`] has an example.
    pub fn new() -> Server {
        Server::with_settings(Builder::new().0)
    }

    /// Returns the default settings. [`Builder::idle_timeout`] has an example.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

impl Default for Server {
    fn default() -> Self {
        Server::new()
    }
}

impl Session {
    /// [`Builder::connect_tcp`] with the default settings.
    /// [`Builder::idle_timeout`] has an example.
    ///
    /// # Errors
    ///
    /// If the connection cannot be made.
    #[track_caller]
    pub fn connect_tcp(address: impl ToSocketAddrs) -> io::Result<Session> {
        Builder::new().connect_tcp(address)
    }

    /// [`Builder::connect_udp`] with the default settings. [`Builder`] has an example.
    ///
    /// # Errors
    ///
    /// If the host has no address, or there is no route to it.
    #[track_caller]
    pub fn connect_udp(address: impl ToSocketAddrs) -> io::Result<Session> {
        Builder::new().connect_udp(address)
    }
}
