//! Sessions over UDP.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::net::{self, ToSocketAddrs, UdpSocket};
use fiber_bridge::time;
use futures_lite::FutureExt;
use parking_lot::Mutex;

use super::driver::expire;
use super::hub::Opener;
use super::state::State;
use super::{Protocol, Session};
use crate::Incident;
use crate::admission::{Admission, LONGEST_PAUSE, Slot};

/// A listener cannot know that a peer has gone, so its sessions must expire.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER: usize = 1 << 16;

/// What is left of an IP packet after its headers.
pub(super) fn largest_datagram(peer: SocketAddr) -> usize {
    if peer.ip().to_canonical().is_ipv4() { 65_507 } else { 65_527 }
}

/// One socket, and the session of each peer that has sent to it.
struct Listener {
    socket: UdpSocket,
    sessions: Mutex<HashMap<SocketAddr, Arc<State>>>,
}

pub(super) async fn listen(opener: Opener, socket: UdpSocket) {
    let admission = Admission::new(opener.hub.settings.max_sessions);
    let listener = Arc::new(Listener { socket, sessions: Mutex::default() });
    let mut buffer = vec![0; BUFFER];
    loop {
        let (length, peer) = match listener.socket.recv_from_async(&mut buffer).await {
            Ok(received) => received,
            // No peer can cause this on a socket that has none of its own. The system is short.
            Err(error) => {
                Incident::Accept(error).log();
                time::sleep(LONGEST_PAUSE).await;
                continue;
            }
        };
        let datagram = &buffer[..length];
        let known = listener.sessions.lock().get(&peer).cloned();
        if known.is_some_and(|state| deliver(&state, datagram)) {
            continue;
        }
        match admission.try_slot() {
            Some(slot) => listener.clone().start(&opener, peer, slot, datagram),
            None => opener.hub.dropped.lock().no_session += 1,
        }
    }
}

impl Listener {
    fn start(self: Arc<Self>, opener: &Opener, peer: SocketAddr, slot: Slot, first: &[u8]) {
        let (_session, mut driver) = opener.open(Protocol::Udp, peer, Some(slot));
        deliver(&driver.state, first);
        self.sessions.lock().insert(peer, driver.state.clone());
        opener.hub.runtime.spawn(async move {
            let (state, listener) = (driver.state.clone(), self);
            let receive = until_closed(&state, IDLE_TIMEOUT);
            // One datagram that cannot be sent is no reason to end a session.
            let transmit = transmit(&state, &listener.socket, |_| Ok(()));
            driver.run(receive, transmit).await;

            // The peer may have a new session already.
            let mut sessions = listener.sessions.lock();
            if sessions.get(&peer).is_some_and(|current| Arc::ptr_eq(current, &state)) {
                sessions.remove(&peer);
            }
        });
    }
}

pub(super) async fn connect(address: impl ToSocketAddrs) -> io::Result<(UdpSocket, SocketAddr)> {
    let no_address = || io::Error::new(ErrorKind::InvalidInput, "the host has no address");
    let peer = net::lookup_host_async(address).await?.next().ok_or_else(no_address)?;
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind_async((any, 0)).await?;
    socket.connect_async(peer).await?;
    Ok((socket, peer))
}

/// Starts the session of a socket that has one peer. Such a socket is told when nothing listens
/// there, in a send or a receive, and that ends the session.
pub(super) fn start(opener: &Opener, socket: UdpSocket, peer: SocketAddr) -> Session {
    let (session, mut driver) = opener.open(Protocol::Udp, peer, None);
    opener.hub.runtime.spawn(async move {
        let (state, socket) = (driver.state.clone(), socket);
        let receive = async {
            let mut buffer = vec![0; BUFFER];
            loop {
                let length = socket.recv_async(&mut buffer).await?;
                deliver(&state, &buffer[..length]);
            }
        };
        let transmit = transmit(&state, &socket, Err);
        driver.run(receive.or(until_closed(&state, Duration::MAX)), transmit).await;
    });
    session
}

/// Returns `false` if the session is closed.
fn deliver(state: &State, datagram: &[u8]) -> bool {
    let pushed = state.deliver(datagram);
    if pushed.is_none() {
        state.count(|dropped| dropped.queue_full += 1);
    }
    !matches!(pushed, Some(Err(_)))
}

async fn until_closed(state: &State, default_idle_timeout: Duration) -> io::Result<()> {
    let idle = state.hub.settings.idle_timeout.unwrap_or(default_idle_timeout);
    state.inbound.closed().or(expire(state, idle)).await;
    Ok(())
}

async fn transmit(
    state: &State,
    socket: &UdpSocket,
    on_error: fn(io::Error) -> io::Result<()>,
) -> io::Result<()> {
    while let Some(datagram) = state.outbound.lend().await? {
        if let Err(error) = socket.send_to_async(&datagram, state.peer).await {
            state.count(|dropped| dropped.unsent += 1);
            on_error(error)?;
        }
        state.outbound.release(datagram.len());
        state.sent.note();
    }
    Ok(())
}
