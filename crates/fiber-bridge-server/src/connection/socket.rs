//! These enums let the server treat TCP and Unix sockets as one kind.

use std::io;
use std::os::unix;

use fiber_bridge::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::{Address, sys, tcp_options};

/// What a [`Server`](crate::Server) accepts from. It is made with `into` from a listener of
/// [`fiber_bridge::net`] or of std.
///
/// ```
/// use fiber_bridge_server::Listener;
///
/// let listener = Listener::from(std::net::TcpListener::bind("127.0.0.1:0")?);
/// assert!(matches!(listener, Listener::Tcp(_)));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Listener {
    /// Its connections have `TCP_NODELAY` set, and keepalive unless the listener has its own.
    Tcp(TcpListener),
    /// The server does not remove its file.
    Unix(UnixListener),
}

impl Listener {
    pub(super) fn local_addr(&self) -> io::Result<Address> {
        match self {
            Listener::Tcp(listener) => listener.local_addr().map(Address::Tcp),
            Listener::Unix(listener) => listener.local_addr().map(Address::Unix),
        }
    }

    pub(super) async fn accept(&self) -> io::Result<(Socket, Address)> {
        match self {
            Listener::Tcp(listener) => {
                let (stream, peer) = listener.accept_async().await?;
                tcp_options::prepare_stream(&stream)?;
                Ok((Socket::Tcp(stream), Address::Tcp(peer)))
            }
            Listener::Unix(listener) => {
                let (stream, peer) = listener.accept_async().await?;
                Ok((Socket::Unix(stream), Address::Unix(peer)))
            }
        }
    }
}

macro_rules! listener_from {
    ($($kind:ty => $variant:ident),*) => {$(
        impl From<$kind> for Listener {
            fn from(listener: $kind) -> Listener {
                Listener::$variant(listener.into())
            }
        }
    )*};
}

listener_from!(TcpListener => Tcp, std::net::TcpListener => Tcp);
listener_from!(UnixListener => Unix, unix::net::UnixListener => Unix);

#[derive(Debug)]
pub(super) enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Socket {
    /// A measure of what has been written and still waits for the peer to take it.
    pub(super) fn backlog(&self) -> u64 {
        match self {
            Socket::Tcp(stream) => sys::stream::unsent(stream),
            Socket::Unix(stream) => sys::stream::unread_by_peer(stream),
        }
    }
}

/// Evaluates an expression with the stream of a [`Socket`], whichever kind it is.
macro_rules! with_stream {
    ($socket:expr, |$stream:ident| $body:expr) => {
        match $socket {
            $crate::connection::socket::Socket::Tcp($stream) => $body,
            $crate::connection::socket::Socket::Unix($stream) => $body,
        }
    };
}

pub(super) use with_stream;
