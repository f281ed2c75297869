//! A numeric address is parsed in place, and a host name is resolved on the blocking pool.

#![forbid(unsafe_code)]

use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::{io, vec};

use crate::context::block_on_io;
use crate::io::offload;
use sealed::{Sealed, Target};

/// What [`std::net::ToSocketAddrs`] is implemented for. This twin can tell a name, which is
/// resolved on the blocking pool, from a numeric address, which is not.
///
/// ```
/// use fiber_bridge::net::ToSocketAddrs;
///
/// assert_eq!(("127.0.0.1", 80).to_socket_addrs()?.next().unwrap().port(), 80);
/// # Ok::<(), std::io::Error>(())
/// ```
pub trait ToSocketAddrs: Sealed {
    /// The same as [`lookup_host`].
    #[track_caller]
    fn to_socket_addrs(&self) -> io::Result<vec::IntoIter<SocketAddr>> {
        lookup_host(self)
    }
}

impl<T: Sealed + ?Sized> ToSocketAddrs for T {}

/// Finds the addresses of a host and port with the system's resolver.
///
/// ```
/// let mut addresses = fiber_bridge::net::lookup_host("localhost:80")?;
/// assert!(addresses.all(|address| address.ip().is_loopback() && address.port() == 80));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// A look-up that has started keeps its pool thread until it ends, but is not waited for.
#[track_caller]
pub fn lookup_host(host: impl ToSocketAddrs) -> io::Result<vec::IntoIter<SocketAddr>> {
    block_on_io(lookup_host_async(host))
}

/// The future of [`lookup_host`].
pub async fn lookup_host_async(host: impl ToSocketAddrs) -> io::Result<vec::IntoIter<SocketAddr>> {
    resolve(host.target()).await
}

async fn resolve(target: Target) -> io::Result<vec::IntoIter<SocketAddr>> {
    match target {
        Target::One(address) => Ok(vec![address].into_iter()),
        Target::Several(addresses) => Ok(addresses.into_iter()),
        Target::Joined(name) => offload(move || net::ToSocketAddrs::to_socket_addrs(&name)).await,
        Target::Apart(name) => offload(move || net::ToSocketAddrs::to_socket_addrs(&name)).await,
    }
}

/// Tries each address of `host` in turn, and gives the first success or the last error.
pub(super) async fn try_each<T, F: Future<Output = io::Result<T>>>(
    host: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> F,
) -> io::Result<T> {
    let mut last = None;
    for address in lookup_host_async(host).await? {
        match attempt(address).await {
            Ok(value) => return Ok(value),
            Err(error) => last = Some(error),
        }
    }
    Err(last.unwrap_or_else(no_address))
}

/// The first address of `host`. A single numeric one costs no allocation.
pub(super) async fn first(host: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    match host.target() {
        Target::One(address) => Ok(address),
        other => resolve(other).await?.next().ok_or_else(no_address),
    }
}

fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any addresses")
}

mod sealed {
    #[derive(Debug)]
    pub enum Target {
        One(std::net::SocketAddr),
        Several(Vec<std::net::SocketAddr>),
        /// `name:port`.
        Joined(String),
        Apart((String, u16)),
    }

    pub trait Sealed {
        fn target(&self) -> Target;
    }
}

macro_rules! numeric {
    ($($kind:ty),*) => {$(
        impl Sealed for $kind {
            fn target(&self) -> Target {
                Target::One((*self).into())
            }
        }
    )*};
}

numeric!(SocketAddr, SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));

impl Sealed for [SocketAddr] {
    fn target(&self) -> Target {
        Target::Several(self.to_vec())
    }
}

impl Sealed for str {
    fn target(&self) -> Target {
        self.parse().map_or_else(|_| Target::Joined(self.into()), Target::One)
    }
}

impl Sealed for String {
    fn target(&self) -> Target {
        self.as_str().target()
    }
}

impl Sealed for (&str, u16) {
    fn target(&self) -> Target {
        let (host, port) = *self;
        host.parse::<IpAddr>()
            .map_or_else(|_| Target::Apart((host.into(), port)), |ip| (ip, port).target())
    }
}

impl Sealed for (String, u16) {
    fn target(&self) -> Target {
        (self.0.as_str(), self.1).target()
    }
}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn target(&self) -> Target {
        T::target(self)
    }
}
