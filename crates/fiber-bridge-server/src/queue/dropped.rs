//! Sessions and servers count the datagrams that they drop.

/// How many datagrams were dropped, by cause. What the kernel or the network drops is not seen.
///
/// ```
/// use fiber_bridge_server::queue::{Builder, Session};
///
/// let server = Builder::new().inbound_bytes(64).build()?;
/// let client = Session::connect_udp(server.listen_udp("127.0.0.1:0")?)?;
/// client.send(&[0; 100])?;
/// client.send(b"fits")?;
/// let session = server.next_event().unwrap().session().clone();
/// assert_eq!(session.recv()?.unwrap(), b"fits");
/// assert_eq!((session.dropped().queue_full, server.dropped().queue_full), (1, 1));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// Received, with no room for them in the session's inbound queue.
    pub queue_full: u64,
    /// Received from a new peer at [`max_sessions`](super::Builder::max_sessions).
    pub no_session: u64,
    /// Queued to be sent, but refused by the kernel or still there when the session failed.
    pub unsent: u64,
}
