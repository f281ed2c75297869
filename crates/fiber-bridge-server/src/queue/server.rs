//! A `Server` owns listeners and sessions, and hands their events to the user.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fiber_bridge::channel::{self, Receiver, RecvTimeoutError, TryRecvError};
use fiber_bridge::net::{TcpListener, ToSocketAddrs};
use fiber_bridge::{fiber, time};
use futures_lite::FutureExt;
use parking_lot::Mutex;

use super::opener::Opener;
use super::shared::{Settings, Shared};
use super::state::PendingEvent;
use super::{Dropped, Event, Session, tcp, udp};
use crate::{StopReport, tcp_options};

/// Any number of TCP and UDP listeners and outgoing sessions, with one queue of [`Event`]s.
///
/// Every method takes `&self`, so threads, fibers and tasks can share it. Dropping it aborts its
/// sessions: [`stop`](Self::stop) is the graceful way. The [module](super) has an example.
#[derive(Debug)]
#[must_use = "dropping a server stops it"]
pub struct Server {
    shared: Arc<Shared>,
    events: Receiver<PendingEvent>,
    /// `None` once a stop has begun.
    opener: Mutex<Option<Opener>>,
}

impl Server {
    pub(super) fn with_settings(settings: Settings) -> Server {
        let (sender, events) = channel::unbounded();
        let opener = Opener::new(settings, Some(sender));
        Server { shared: opener.shared.clone(), events, opener: Mutex::new(Some(opener)) }
    }

    /// Makes a session of each connection to `address`. Returns the address that it has bound.
    /// [`connect_tcp`](Self::connect_tcp) has an example.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or the server has been stopped.
    #[track_caller]
    pub fn listen_tcp(&self, address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
        fiber::try_block_on(self.listen_tcp_async(address))?
    }

    /// The future of [`listen_tcp`](Self::listen_tcp).
    pub async fn listen_tcp_async(&self, address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind_async(address).await?;
        tcp_options::prepare_listener(&listener)?;
        let address = listener.local_addr()?;
        self.listen(|opener| tcp::listen(opener, listener)).map(|()| address)
    }

    /// Makes a session of each peer that sends to `address`. Returns the address that it has bound.
    /// [`connect_udp`](Self::connect_udp) has an example.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or the server has been stopped.
    #[track_caller]
    pub fn listen_udp(&self, address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
        fiber::try_block_on(self.listen_udp_async(address))?
    }

    /// The future of [`listen_udp`](Self::listen_udp).
    pub async fn listen_udp_async(&self, address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
        let socket = udp::bind(address).await?;
        let address = socket.get_ref().local_addr()?;
        self.listen(|opener| udp::listen(opener, socket)).map(|()| address)
    }

    fn listen<F>(&self, listen: impl FnOnce(Opener) -> F) -> io::Result<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let opener = self.opener()?;
        let listening = listen(opener.clone());
        self.shared.runtime.spawn(async move {
            opener.shared.stopping.wait_async().or(listening).await;
            // After the socket, so that a stop returns with the port free.
            drop(opener);
        });
        Ok(())
    }

    /// Starts an outgoing session, which has events like any other.
    ///
    /// ```
    /// let server = fiber_bridge_server::queue::Server::new();
    /// let to_itself = server.connect_tcp(server.listen_tcp("127.0.0.1:0")?)?;
    /// let (one, other) = (server.next_event().unwrap(), server.next_event().unwrap());
    /// assert!([one.session(), other.session()].contains(&&to_itself));
    /// assert_eq!(server.sessions(), 2);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the connection cannot be made, or the server has been stopped.
    #[track_caller]
    pub fn connect_tcp(&self, address: impl ToSocketAddrs) -> io::Result<Session> {
        fiber::try_block_on(self.connect_tcp_async(address))?
    }

    /// The future of [`connect_tcp`](Self::connect_tcp).
    pub async fn connect_tcp_async(&self, address: impl ToSocketAddrs) -> io::Result<Session> {
        let (stream, peer) = tcp::connect(address).await?;
        Ok(tcp::start(&self.opener()?, stream, peer, None))
    }

    /// Starts an outgoing session as [`Builder::connect_udp`](super::Builder::connect_udp) does, but with events.
    ///
    /// ```
    /// let server = fiber_bridge_server::queue::Server::new();
    /// let to_itself = server.connect_udp(server.listen_udp("127.0.0.1:0")?)?;
    /// assert_eq!(server.try_next_event().unwrap().session(), &to_itself);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the host has no address, there is no route to it, or the server has been stopped.
    #[track_caller]
    pub fn connect_udp(&self, address: impl ToSocketAddrs) -> io::Result<Session> {
        fiber::try_block_on(self.connect_udp_async(address))?
    }

    /// The future of [`connect_udp`](Self::connect_udp).
    pub async fn connect_udp_async(&self, address: impl ToSocketAddrs) -> io::Result<Session> {
        let (socket, peer) = udp::connect(address).await?;
        Ok(udp::start(&self.opener()?, socket, peer))
    }

    fn opener(&self) -> io::Result<Opener> {
        let stopped = || io::Error::new(ErrorKind::NotConnected, "the server has been stopped");
        self.opener.lock().clone().ok_or_else(stopped)
    }

    /// Waits for an event. `None` means that the server has stopped, and all have been taken.
    /// [`connect_tcp`](Self::connect_tcp) has an example.
    #[track_caller]
    pub fn next_event(&self) -> Option<Event> {
        self.events.recv().ok().map(Event::take)
    }

    /// The future of [`next_event`](Self::next_event).
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses no event.
    pub async fn next_event_async(&self) -> Option<Event> {
        self.events.recv_async().await.ok().map(Event::take)
    }

    /// Waits for an event for at most `limit`. [`stop`](Self::stop) has an example.
    ///
    /// # Errors
    ///
    /// If none comes in time, or the server has stopped and all have been taken.
    #[track_caller]
    pub fn next_event_timeout(&self, limit: Duration) -> Result<Event, RecvTimeoutError> {
        match fiber::block_on(self.shared.timeout(limit, self.next_event_async())) {
            Ok(event) => event.ok_or(RecvTimeoutError::Disconnected),
            Err(_elapsed) => Err(RecvTimeoutError::Timeout),
        }
    }

    /// Takes an event without waiting. [`connect_udp`](Self::connect_udp) has an example.
    ///
    /// # Errors
    ///
    /// If there is none now, or the server has stopped and all have been taken.
    pub fn try_next_event(&self) -> Result<Event, TryRecvError> {
        self.events.try_recv().map(Event::take)
    }

    /// How many sessions have not ended. [`connect_tcp`](Self::connect_tcp) has an example.
    pub fn sessions(&self) -> usize {
        self.shared.sessions.load(Relaxed)
    }

    /// The datagrams that the server has dropped, in all its sessions. [`Dropped`] has an example.
    pub fn dropped(&self) -> Dropped {
        *self.shared.dropped.lock()
    }

    /// Closes the listeners and every session, gives those `limit` to send what is queued, and
    /// aborts the rest. Their last events can still be taken.
    ///
    /// A second call returns an empty report at once.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let server = fiber_bridge_server::queue::Server::new();
    /// assert!(server.next_event_timeout(Duration::from_millis(1)).unwrap_err().is_timeout());
    /// assert!(server.stop(Duration::from_secs(30)).is_clean());
    /// assert!(server.next_event().is_none());
    /// ```
    #[track_caller]
    pub fn stop(&self, limit: Duration) -> StopReport {
        fiber::block_on(self.stop_async(limit))
    }

    /// The future of [`stop`](Self::stop).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the sessions go on closing with no deadline.
    pub async fn stop_async(&self, limit: Duration) -> StopReport {
        let Some(opener) = self.opener.lock().take() else { return StopReport::default() };
        self.shared.stopping.count_down();
        let (shared, tasks) = (self.shared.clone(), opener.into_tasks());
        // The deadline is kept by the server's runtime, because the caller may have none.
        let stop = self.shared.runtime.spawn(async move {
            let mut ended = pin!(tasks.wait_async());
            if time::timeout(limit, &mut ended).await.is_err() {
                shared.aborting.count_down();
                ended.await;
            }
        });
        let outcome = stop.cancel_on_drop().await;
        let mut report = *self.shared.report.lock();
        if outcome.is_err() {
            // The runtime is shutting down, and cancels the sessions that are left.
            report.cancelled += self.sessions();
        }
        report
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.aborting.count_down();
        self.shared.stopping.count_down();
    }
}
