//! These TCP, UDP and Unix sockets have the methods and errors of [`std::net`].
//!
//! A call that would block waits as [`fiber::block_on`](crate::fiber::block_on) does, and its
//! future has the same name with `_async`. Any number of jobs may use one socket at once.
//!
//! ```
//! use std::io::{Read, Write};
//! use fiber_bridge::fiber;
//! use fiber_bridge::net::{TcpListener, TcpStream};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! fiber::spawn(move || listener.accept()?.0.write_all(b"hello"));
//!
//! let mut greeting = String::new();
//! TcpStream::connect(address)?.read_to_string(&mut greeting)?;
//! assert_eq!(greeting, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # What every socket has
//!
//! Each can be made from std's, cloned, given timeouts, and told not to wait.
//!
//! ```
//! use std::io::ErrorKind;
//! use std::time::Duration;
//! use fiber_bridge::net::UdpSocket;
//!
//! let socket = UdpSocket::from_std(std::net::UdpSocket::bind("127.0.0.1:0")?)?;
//! let (clone, limit) = (socket.try_clone()?, Some(Duration::from_millis(1)));
//! socket.set_read_timeout(limit)?;
//! socket.set_write_timeout(None)?;
//! assert_eq!((clone.read_timeout()?, clone.write_timeout()?), (limit, None));
//! assert_eq!(clone.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
//!
//! socket.set_nonblocking(true)?;
//! assert!(socket.take_error()?.is_none());
//! assert_eq!(socket.into_std()?.local_addr()?, clone.local_addr()?);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # Errors
//!
//! Beside std's, a blocking call gives `ECANCELED` if its job is cancelled or an enclosing
//! [`fiber::timeout`](crate::fiber::timeout) has passed. A socket's own timeout gives
//! `WouldBlock`, as it does with std on Linux. It applies to the blocking calls and their `_async`
//! twins, and not to the `poll_*` traits.
//!
//! # Cancel safety
//!
//! A call that is interrupted, or a future that is dropped, has moved no data and accepted no
//! connection. The exceptions are those that loop, such as `read_exact` and `write_all`.

mod address;
mod options;
mod socket;
mod stream;
mod tcp;
#[cfg(feature = "tokio")]
mod tokio_io;
mod udp;
mod unix;

#[doc(no_inline)]
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
};

pub use address::{ToSocketAddrs, lookup_host, lookup_host_async};
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;
pub use unix::{UnixDatagram, UnixListener, UnixStream};
