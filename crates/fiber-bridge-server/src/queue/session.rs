//! A `Session` is the user's handle to the two queues of one peer.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge::io::block_on_write;

use super::protocol::largest_datagram;
use super::state::{SessionRef, State};
use super::{Dropped, Protocol};

/// An exchange with one peer, through an inbound and an outbound queue.
///
/// Clones are handles to the same session, and compare equal. Dropping the last is a
/// [`close`](Self::close). A server keeps a handle of its own until it has said
/// [`Closed`](super::Event::Closed).
///
/// The calls that wait give `ECANCELED` if their job is cancelled or an enclosing
/// [`fiber::timeout`] has passed. The [module](super) has an example.
///
/// ```
/// use fiber_bridge_server::queue::{Protocol, Server, Session};
///
/// let server = Server::new();
/// let address = server.listen_udp("127.0.0.1:0")?;
/// let client = Session::connect_udp(address)?;
/// assert_eq!((client.protocol(), client.peer_addr()), (Protocol::Udp, address));
///
/// client.send(b"ping")?;
/// let peer = server.next_event().unwrap().session().clone();
/// assert_eq!(peer.recv()?.unwrap(), b"ping");
/// assert_ne!(peer.id(), client.id());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Session(pub(super) Arc<SessionRef>);

impl Session {
    fn state(&self) -> &State {
        &self.0.0
    }

    /// A number that no other session of this process has. [`Session`] has an example.
    pub fn id(&self) -> u64 {
        self.state().id
    }

    /// Whether this is TCP or UDP. [`Session`] has an example.
    pub fn protocol(&self) -> Protocol {
        self.state().protocol
    }

    /// The peer's address. [`Session`] has an example.
    pub fn peer_addr(&self) -> SocketAddr {
        self.state().peer
    }

    /// Queues bytes or one datagram, and waits for room if there is none. The bytes of one call
    /// are never mixed with those of another. [`Session`] has an example.
    ///
    /// # Errors
    ///
    /// `BrokenPipe` after a close, or what the session has failed with. `InvalidInput` for a
    /// datagram that is larger than UDP or the outbound queue allows.
    ///
    /// # Cancel safety
    ///
    /// An interrupted call has queued nothing, unless the bytes are more than the outbound queue
    /// holds: those go in pieces.
    #[track_caller]
    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        block_on_write(Some(&self.state().target), self.send_async(message))
    }

    /// The future of [`send`](Self::send).
    pub async fn send_async(&self, message: &[u8]) -> io::Result<()> {
        let State { outbound, sending, protocol, .. } = self.state();
        if *protocol == Protocol::Udp {
            self.check_fits(message)?;
        }
        let _guard = sending.lock_async().await;
        if message.len() <= outbound.capacity() {
            return outbound.push(message).await;
        }
        // In halves, so that one can be queued while the other is written.
        for piece in message.chunks(outbound.capacity().div_ceil(2)) {
            outbound.push(piece).await?;
        }
        Ok(())
    }

    /// Queues all of `message` if there is room now, and otherwise none of it.
    /// [`flush`](Self::flush) has an example.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if there is no room or a [`send`](Self::send) is under way, and `InvalidInput`
    /// if there never could be room. Otherwise as for `send`.
    pub fn try_send(&self, message: &[u8]) -> io::Result<()> {
        self.check_fits(message)?;
        let State { outbound, sending, .. } = self.state();
        let pushed = sending.try_lock().and_then(|_guard| outbound.try_push(message));
        pushed.unwrap_or_else(|| {
            Err(io::Error::new(ErrorKind::WouldBlock, "the outbound queue is full"))
        })
    }

    fn check_fits(&self, message: &[u8]) -> io::Result<()> {
        let State { outbound, protocol, peer, .. } = self.state();
        let (limit, name) = match (protocol, largest_datagram(*peer)) {
            (Protocol::Udp, limit) if limit < outbound.capacity() => (limit, "a datagram"),
            _ => (outbound.capacity(), "outbound_bytes"),
        };
        if message.len() <= limit {
            return Ok(());
        }
        let cause = format!("the message has {} bytes, and {name} allows {limit}", message.len());
        Err(io::Error::new(ErrorKind::InvalidInput, cause))
    }

    /// Waits until the outbound queue has all been handed to the kernel, as a program should
    /// before it exits. It may be called after a close.
    ///
    /// ```
    /// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// let session = fiber_bridge_server::queue::Session::connect_tcp(listener.local_addr()?)?;
    /// session.try_send(b"goodbye")?;
    /// session.finish();
    /// session.flush()?;
    /// assert_eq!(session.outbound_bytes(), 0);
    /// assert_eq!(std::io::read_to_string(listener.accept()?.0)?, "goodbye");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// What the session has failed with, if that left something unsent.
    #[track_caller]
    pub fn flush(&self) -> io::Result<()> {
        block_on_write(Some(&self.state().target), self.flush_async())
    }

    /// The future of [`flush`](Self::flush).
    pub async fn flush_async(&self) -> io::Result<()> {
        self.state().outbound.emptied().await
    }

    /// Waits for a message: the next datagram, or all the bytes that have arrived. `None` means
    /// that nothing more will. [`Session`] has an example.
    ///
    /// # Errors
    ///
    /// What the session has failed with, once all that arrived before has been taken.
    ///
    /// # Cancel safety
    ///
    /// An interrupted call has taken nothing.
    #[track_caller]
    pub fn recv(&self) -> io::Result<Option<Vec<u8>>> {
        fiber::try_block_on(self.recv_async())?
    }

    /// The future of [`recv`](Self::recv).
    pub async fn recv_async(&self) -> io::Result<Option<Vec<u8>>> {
        self.state().inbound.pop().await
    }

    /// [`recv`](Self::recv) for at most `limit`.
    ///
    /// ```
    /// let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// let session = fiber_bridge_server::queue::Session::connect_tcp(silent.local_addr()?)?;
    /// assert!(session.recv_timeout(std::time::Duration::from_millis(1)).is_err());
    /// assert_eq!((session.try_recv(), session.inbound_bytes()), (None, 0));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `WouldBlock` after `limit`, as from a socket. Otherwise as for `recv`.
    #[track_caller]
    pub fn recv_timeout(&self, limit: Duration) -> io::Result<Option<Vec<u8>>> {
        let received = fiber::try_block_on(self.state().shared.timeout(limit, self.recv_async()))?;
        received.unwrap_or_else(|elapsed| Err(io::Error::new(ErrorKind::WouldBlock, elapsed)))
    }

    /// Takes a message if there is one. [`recv_timeout`](Self::recv_timeout) has an example.
    pub fn try_recv(&self) -> Option<Vec<u8>> {
        self.state().inbound.try_pop()?.ok()?
    }

    /// Ends sending, after what is queued, and goes on receiving. A TCP peer sees the end of its
    /// input. [`flush`](Self::flush) has an example.
    pub fn finish(&self) {
        self.state().outbound.close(Ok(()));
    }

    /// Ends the session after what is queued has been sent, and returns at once. What arrives from
    /// now on is thrown away, and a peer that takes nothing is given up on after the
    /// [linger](super::Builder::linger).
    ///
    /// A UDP peer that sends to a listener again gets a new session.
    ///
    /// ```
    /// use std::io::ErrorKind;
    /// use fiber_bridge_server::queue::Session;
    ///
    /// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// let address = listener.local_addr()?;
    /// let (closed, aborted) = (Session::connect_tcp(address)?, Session::connect_tcp(address)?);
    /// closed.close();
    /// aborted.abort();
    /// assert_eq!(closed.recv()?, None);
    /// assert_eq!(aborted.recv().unwrap_err().kind(), ErrorKind::ConnectionAborted);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn close(&self) {
        self.state().close();
    }

    /// Ends the session without sending what is queued. It fails with `ConnectionAborted`.
    /// [`close`](Self::close) has an example.
    pub fn abort(&self) {
        self.state().abort();
    }

    /// The bytes in the inbound queue, as [`Builder::inbound_bytes`](super::Builder::inbound_bytes) counts them.
    /// [`recv_timeout`](Self::recv_timeout) has an example.
    pub fn inbound_bytes(&self) -> usize {
        self.state().inbound.used()
    }

    /// The bytes in the outbound queue, as [`Builder::outbound_bytes`](super::Builder::outbound_bytes) counts them.
    /// [`flush`](Self::flush) has an example.
    pub fn outbound_bytes(&self) -> usize {
        self.state().outbound.used()
    }

    /// The datagrams that this session has dropped. [`Dropped`] has an example.
    pub fn dropped(&self) -> Dropped {
        *self.state().dropped.lock()
    }
}

impl PartialEq for Session {
    fn eq(&self, other: &Session) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Session {}

impl Hash for Session {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id().hash(hasher);
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({}, {:?} {})", self.id(), self.protocol(), self.peer_addr())
    }
}
