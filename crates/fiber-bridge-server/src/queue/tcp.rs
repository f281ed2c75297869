//! Sessions over TCP.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use fiber_bridge::net::{TcpListener, TcpStream, ToSocketAddrs};
use futures_lite::FutureExt;

use super::driver::expire;
use super::hub::Opener;
use super::state::State;
use super::{Protocol, Session};
use crate::admission::{Admission, Slot};
use crate::{Incident, scratch};

pub(super) async fn listen(opener: Opener, listener: TcpListener) {
    let admission = Admission::new(opener.hub.settings.max_sessions);
    let accept = || async {
        let (stream, peer) = listener.accept_async().await?;
        stream.set_nodelay(true).map(|()| (stream, peer))
    };
    loop {
        let ((stream, peer), slot) = admission.admit(accept, Incident::log).await;
        start(&opener, stream, peer, Some(slot));
    }
}

pub(super) async fn connect(address: impl ToSocketAddrs) -> io::Result<(TcpStream, SocketAddr)> {
    let stream = TcpStream::connect_async(address).await?;
    stream.set_nodelay(true)?;
    let peer = stream.peer_addr()?;
    Ok((stream, peer))
}

pub(super) fn start(
    opener: &Opener,
    stream: TcpStream,
    peer: SocketAddr,
    slot: Option<Slot>,
) -> Session {
    let (session, mut driver) = opener.open(Protocol::Tcp, peer, slot);
    opener.hub.runtime.spawn(async move {
        let (state, stream) = (driver.state.clone(), stream);
        driver.run(receive(&state, &stream), transmit(&state, &stream)).await;
    });
    session
}

/// Reads to the end even after a close. To leave bytes unread would reset the connection, and so
/// destroy what the kernel has yet to send.
async fn receive(state: &State, stream: &TcpStream) -> io::Result<()> {
    let idle = state.hub.settings.idle_timeout.unwrap_or(Duration::MAX);
    loop {
        let room = state.inbound.room().await.unwrap_or(usize::MAX);
        // Only a close can refuse the bytes, and then they are to be thrown away.
        let read = scratch::read(stream, room, |bytes| drop(state.deliver(bytes)));
        if read.or(expire(state, idle)).await? == 0 {
            return Ok(());
        }
    }
}

async fn transmit(state: &State, stream: &TcpStream) -> io::Result<()> {
    while let Some(bytes) = state.outbound.lend().await? {
        let mut unsent = &bytes[..];
        while !unsent.is_empty() {
            let written = stream.write_async(unsent).await?;
            unsent = &unsent[written..];
            state.outbound.release(written);
            state.sent.note();
        }
    }
    // If the peer has reset the connection, reading will say so.
    let _not_connected = stream.shutdown(Shutdown::Write);
    Ok(())
}
