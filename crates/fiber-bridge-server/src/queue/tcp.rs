//! These tasks accept TCP connections, and move bytes between each and its session's queues.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fiber_bridge::io::{PollFd, poll_async};
use fiber_bridge::net::{TcpListener, TcpStream, ToSocketAddrs};
use fiber_bridge::time;
use futures_lite::FutureExt;

use super::driver::expire;
use super::opener::Opener;
use super::state::State;
use super::{Protocol, Session};
use crate::admission::{Admission, LONGEST_PAUSE, Permit};
use crate::{Incident, scratch, sys, tcp_options};

pub(super) async fn listen(opener: Opener, listener: TcpListener) {
    let admission = Admission::new(opener.shared.settings.max_sessions);
    let accept = || async {
        let (stream, peer) = listener.accept_async().await?;
        tcp_options::prepare_stream(&stream).map(|()| (stream, peer))
    };
    loop {
        let ((stream, peer), permit) = admission.admit(accept, Incident::log).await;
        start(&opener, stream, peer, Some(permit));
    }
}

pub(super) async fn connect(address: impl ToSocketAddrs) -> io::Result<(TcpStream, SocketAddr)> {
    let stream = TcpStream::connect_async(address).await?;
    tcp_options::prepare_stream(&stream)?;
    let peer = stream.peer_addr()?;
    Ok((stream, peer))
}

pub(super) fn start(
    opener: &Opener,
    stream: TcpStream,
    peer: SocketAddr,
    permit: Option<Permit>,
) -> Session {
    let (session, mut driver) = opener.open(Protocol::Tcp, peer, permit);
    opener.shared.runtime.spawn(async move {
        let (state, stream) = (driver.state.clone(), stream);
        let written = AtomicU64::new(0);
        let taken = || sys::stream::acknowledged(&stream, written.load(Relaxed));
        driver
            .run(receive(&state, &stream, taken), transmit(&state, &stream, &written), taken)
            .await;
    });
    session
}

/// Reads to the end even after a close. To leave bytes unread would reset the connection, and so
/// destroy what the kernel has yet to send.
async fn receive(
    state: &State,
    stream: &TcpStream,
    taken: impl Fn() -> u64 + Copy,
) -> io::Result<()> {
    let idle = state.shared.settings.idle_timeout.unwrap_or(Duration::MAX);
    loop {
        let room = state.inbound.room().or(overflow(state, stream)).await.unwrap_or(usize::MAX);
        // Only a close can refuse the bytes, and then they are to be thrown away.
        let read = scratch::read(stream, room, |bytes| drop(state.deliver(bytes)));
        let stalled = state.received.stalled_for(idle, taken);
        if read.or(expire(state, stalled, idle)).await? == 0 {
            return Ok(());
        }
    }
}

/// Waits until the connection is lost, and then makes room for what the kernel still holds. A
/// full queue that nobody reads would otherwise keep the session from ever seeing its end.
async fn overflow(state: &State, stream: &TcpStream) -> Option<usize> {
    while !sys::stream::has_hung_up(stream) {
        if poll_async(&[PollFd::new(stream.as_fd(), 0)]).await.is_err() {
            // epoll takes no more descriptors for now.
            time::sleep(LONGEST_PAUSE).await;
        }
    }
    state.inbound.lift_limit();
    Some(usize::MAX)
}

async fn transmit(state: &State, stream: &TcpStream, total: &AtomicU64) -> io::Result<()> {
    while let Some(bytes) = state.outbound.lend().await? {
        let mut unsent = &bytes[..];
        while !unsent.is_empty() {
            let written = stream.write_async(unsent).await?;
            unsent = &unsent[written..];
            total.fetch_add(written as u64, Relaxed);
            state.outbound.release(written);
            state.sent.note();
        }
    }
    // If the peer has reset the connection, reading will say so.
    let _not_connected = stream.shutdown(Shutdown::Write);
    Ok(())
}
