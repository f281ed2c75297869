//! Every TCP connection that either server makes or accepts gets these options.

use std::io;
use std::time::Duration;

use fiber_bridge::net::{TcpListener, TcpStream};
use socket2::{SockRef, TcpKeepalive};

/// A peer that has vanished is noticed after two minutes. The kernel's own takes over two hours.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// Sets keepalive where connections inherit it, which spares each of them the calls.
pub(crate) fn prepare_listener(listener: &TcpListener) -> io::Result<()> {
    keep_alive(SockRef::from(listener))
}

/// Also sets keepalive on a connection that was queued before its listener had it.
pub(crate) fn prepare_stream(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    keep_alive(SockRef::from(stream))
}

/// Leaves a keepalive of the user's as it is.
fn keep_alive(socket: SockRef<'_>) -> io::Result<()> {
    if socket.keepalive()? { Ok(()) } else { socket.set_tcp_keepalive(&KEEPALIVE) }
}
