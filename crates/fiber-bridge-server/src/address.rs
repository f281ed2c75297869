//! One type holds the addresses of TCP and Unix sockets.

use std::fmt;
use std::net::SocketAddr;
use std::os::unix;

/// The address of one end of a connection.
///
/// ```
/// let address = fiber_bridge_server::Address::Tcp(([127, 0, 0, 1], 80).into());
/// assert_eq!(address.as_tcp().unwrap().port(), 80);
/// assert_eq!(address.to_string(), "127.0.0.1:80");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Address {
    /// An IP address and a port.
    Tcp(SocketAddr),
    /// A path or an abstract name. A client's usually has neither.
    Unix(unix::net::SocketAddr),
}

impl Address {
    /// The IP address and port, unless this is a Unix socket's. [`Address`] has an example.
    pub fn as_tcp(&self) -> Option<SocketAddr> {
        match self {
            Address::Tcp(address) => Some(*address),
            Address::Unix(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(address) => match address.as_pathname() {
                Some(path) => path.display().fmt(f),
                None => write!(f, "{address:?}"),
            },
        }
    }
}
