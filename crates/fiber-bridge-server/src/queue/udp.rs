//! These tasks sort datagrams into sessions by their peer, and send what the sessions queue.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::io::Async;
use fiber_bridge::net::{self, ToSocketAddrs, UdpSocket};
use fiber_bridge::time;
use futures_lite::FutureExt;
use parking_lot::Mutex;

use super::driver::expire;
use super::opener::Opener;
use super::state::State;
use super::{Protocol, Session};
use crate::Incident;
use crate::admission::{Admission, LONGEST_PAUSE, Permit};
use crate::sys::datagram::{self, ReplySource};

/// A listener cannot know that a peer has gone, so its sessions must expire.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER: usize = 1 << 16;

/// A peer's address, and the one of ours that it calls.
type Route = (SocketAddr, ReplySource);

/// One socket, and the session of each peer that has sent to it.
struct Listener {
    socket: Async<std::net::UdpSocket>,
    sessions: Mutex<HashMap<Route, Arc<State>>>,
}

pub(super) async fn bind(address: impl ToSocketAddrs) -> io::Result<Async<std::net::UdpSocket>> {
    let socket = UdpSocket::bind_async(address).await?.into_std()?;
    datagram::report_local_address(&socket)?;
    Async::new(socket)
}

pub(super) async fn listen(opener: Opener, socket: Async<std::net::UdpSocket>) {
    let admission = Admission::new(opener.shared.settings.max_sessions);
    let listener = Arc::new(Listener { socket, sessions: Mutex::default() });
    let mut buffer = vec![0; BUFFER];
    loop {
        let next = listener.socket.read_with_async(|socket| datagram::receive(socket, &mut buffer));
        let (length, route) = match next.await {
            Ok((length, peer, source)) => (length, (peer, source)),
            // No peer can cause this on a socket that has none of its own. The system is short.
            Err(error) => {
                Incident::Accept(error).log();
                time::sleep(LONGEST_PAUSE).await;
                continue;
            }
        };
        let datagram = &buffer[..length];
        let known = listener.sessions.lock().get(&route).cloned();
        if known.is_some_and(|state| deliver(&state, datagram)) {
            continue;
        }
        match admission.try_permit() {
            Some(permit) => listener.clone().start(&opener, route, permit, datagram),
            None => opener.shared.dropped.lock().no_session += 1,
        }
    }
}

impl Listener {
    fn start(self: Arc<Self>, opener: &Opener, route: Route, permit: Permit, first: &[u8]) {
        let (peer, source) = route;
        let (_session, mut driver) = opener.open(Protocol::Udp, peer, Some(permit));
        deliver(&driver.state, first);
        self.sessions.lock().insert(route, driver.state.clone());
        opener.shared.runtime.spawn(async move {
            let (state, listener) = (driver.state.clone(), self);
            let receive = until_closed(&state, IDLE_TIMEOUT);
            let send = |bytes: Vec<u8>| {
                listener
                    .socket
                    .write_with_async(move |socket| datagram::send(socket, &bytes, peer, source))
            };
            // One datagram that cannot be sent is no reason to end a session.
            let transmit = transmit(&state, send, |_| Ok(()));
            driver.run(receive, transmit, || 0).await;

            // The peer may have a new session already.
            let mut sessions = listener.sessions.lock();
            if sessions.get(&route).is_some_and(|current| Arc::ptr_eq(current, &state)) {
                sessions.remove(&route);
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
    opener.shared.runtime.spawn(async move {
        let (state, socket) = (driver.state.clone(), socket);
        let receive = async {
            let mut buffer = vec![0; BUFFER];
            loop {
                let length = socket.recv_async(&mut buffer).await?;
                deliver(&state, &buffer[..length]);
            }
        };
        let socket = &socket;
        let send = |bytes: Vec<u8>| async move { socket.send_async(&bytes).await };
        let transmit = transmit(&state, send, Err);
        driver.run(receive.or(until_closed(&state, Duration::MAX)), transmit, || 0).await;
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
    let idle = state.shared.settings.idle_timeout.unwrap_or(default_idle_timeout);
    state.inbound.closed().or(expire(state, state.received.quiet_for(idle), idle)).await;
    Ok(())
}

async fn transmit<F: Future<Output = io::Result<usize>>>(
    state: &State,
    send: impl Fn(Vec<u8>) -> F,
    on_error: fn(io::Error) -> io::Result<()>,
) -> io::Result<()> {
    while let Some(datagram) = state.outbound.lend().await? {
        let length = datagram.len();
        if let Err(error) = send(datagram).await {
            state.note_loss();
            state.count(|dropped| dropped.unsent += 1);
            on_error(error)?;
        }
        state.outbound.release(length);
        state.sent.note();
    }
    Ok(())
}
