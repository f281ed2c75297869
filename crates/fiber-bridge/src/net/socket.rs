//! Every kind of socket has a place in a reactor, timeouts and conversions, which are defined here.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix;
use std::time::Duration;

use super::options::Options;
use crate::driver::{Direction, Source};
use crate::io::{Limit, Operation};
use crate::sys;

/// One of std's kinds of socket.
pub(super) trait Kind: AsFd + From<OwnedFd> {
    const IS_UNIX: bool = false;
}

impl Kind for std::net::TcpListener {}
impl Kind for std::net::TcpStream {}
impl Kind for std::net::UdpSocket {}
impl Kind for unix::net::UnixListener {}

impl Kind for unix::net::UnixStream {
    const IS_UNIX: bool = true;
}

impl Kind for unix::net::UnixDatagram {
    const IS_UNIX: bool = true;
}

/// One of std's sockets, in non-blocking mode.
pub(super) struct Socket<T> {
    // These two come first, so that they are dropped while the descriptor is still open.
    pub(super) source: Source,
    pub(super) options: Options,
    pub(super) std: T,
}

impl<T: Kind> Socket<T> {
    /// Wraps a socket that this library has made, and that is non-blocking already.
    pub(super) fn new(std: T) -> Socket<T> {
        let options = Options::new(std.as_fd());
        Socket::with_options(std, options)
    }

    fn with_options(std: T, options: Options) -> Socket<T> {
        let fd = std.as_fd().as_raw_fd();
        let source = if T::IS_UNIX { Source::for_unix_socket(fd) } else { Source::new(fd) };
        Socket { source, options, std }
    }

    /// Makes a socket of the user's non-blocking. If that fails, so does every other call on it.
    pub(super) fn adopt(std: T) -> (Socket<T>, io::Result<()>) {
        let socket = Socket::new(std);
        let adopted = socket.options.adopt(socket.std.as_fd());
        (socket, adopted)
    }

    /// Gives the socket up, for code that expects it to be non-blocking.
    pub(super) fn into_std(self) -> T {
        self.options.stay_nonblocking();
        self.std
    }

    /// Gives the descriptor up, in the mode that std's would have.
    pub(super) fn into_fd(self) -> T {
        self.options.block_again(self.std.as_fd());
        self.std
    }

    pub(super) fn try_clone(&self) -> io::Result<Socket<T>> {
        let duplicate = self.std.as_fd().try_clone_to_owned()?;
        let options = self.options.share_with(duplicate.as_fd());
        Ok(Socket::with_options(duplicate.into(), options))
    }

    /// Makes `call` until it gives anything but `WouldBlock`, or the socket's timeout has passed.
    #[inline]
    pub(super) fn call<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        Operation::new(&self.source, direction, self, move |_| call(&self.std))
    }

    /// [`call`](Self::call) for taking a datagram or a connection. Once receiving has been shut
    /// down, the kernel ends a blocking call with `at_end`, but goes on giving `EAGAIN` to others.
    #[inline]
    pub(super) fn receive<R>(
        &self,
        mut call: impl FnMut(&T) -> io::Result<R>,
        at_end: fn() -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        self.call(Direction::Read, move |socket| {
            let has_ended = self.source.is_irregular()
                && !self.forbids_waiting()
                && sys::socket::is_read_closed(socket.as_fd())?;
            match call(socket) {
                Err(error) if has_ended && error.kind() == ErrorKind::WouldBlock => at_end(),
                result => result,
            }
        })
    }

    /// [`receive`](Self::receive) for a listener.
    pub(super) fn accept<R>(
        &self,
        mut accept: impl FnMut(&T) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        let accept = move |listener: &T| {
            self.options.keep_nonblocking(listener.as_fd())?;
            accept(listener)
        };
        self.receive(accept, || Err(io::Error::from_raw_os_error(libc::EINVAL)))
    }
}

impl<T: AsFd> Limit for &Socket<T> {
    #[inline]
    fn forbids_waiting(&self) -> bool {
        self.options.is_nonblocking()
    }

    #[inline]
    fn duration(&self, direction: Direction) -> Option<Duration> {
        self.options.timeout(self.std.as_fd(), direction)
    }
}

/// Defines methods that are those of std's socket and never wait.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident(&self $(, $argument:ident: $kind:ty)*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self $(, $argument: $kind)*) -> std::io::Result<$output> {
            self.0.std.$name($($argument),*)
        }
    )*};
}

/// Defines what every socket has, for a wrapper of `Socket<$std>`.
macro_rules! socket {
    ($name:ident, $std:ty) => {
        const _: () = {
            use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
            use std::{fmt, io};

            impl $name {
                /// Takes over one of std's sockets, with its timeouts. This sets `O_NONBLOCK`,
                /// which duplicates of the descriptor share, until it and its clones are dropped.
                /// The [module](crate::net#what-every-socket-has) has an example.
                pub fn from_std(socket: $std) -> io::Result<Self> {
                    let (socket, adopted) = Socket::adopt(socket);
                    adopted.map(|()| Self(socket))
                }

                /// Gives std's socket, with the same timeouts. It is still in non-blocking mode,
                /// because clones of this one depend on that.
                /// The [module](crate::net#what-every-socket-has) has an example.
                pub fn into_std(self) -> io::Result<$std> {
                    Ok(self.0.into_std())
                }

                /// Makes another handle to this socket, with a descriptor of its own. They share
                /// their options and timeouts.
                /// The [module](crate::net#what-every-socket-has) has an example.
                pub fn try_clone(&self) -> io::Result<Self> {
                    self.0.try_clone().map(Self)
                }

                /// Makes calls and their `_async` twins give `WouldBlock` in place of waiting.
                /// The [module](crate::net#what-every-socket-has) has an example.
                pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
                    self.0.options.set_nonblocking(nonblocking);
                    Ok(())
                }

                forward! {
                    /// Takes the socket's pending error, `SO_ERROR`.
                    /// The [module](crate::net#what-every-socket-has) has an example.
                    fn take_error(&self) -> Option<io::Error>;
                }
            }

            impl From<$std> for $name {
                fn from(socket: $std) -> Self {
                    Self(Socket::adopt(socket).0)
                }
            }

            impl From<OwnedFd> for $name {
                fn from(fd: OwnedFd) -> Self {
                    <$std>::from(fd).into()
                }
            }

            /// The descriptor blocks, as another program expects, once no clone is left. That is
            /// unless `set_nonblocking` is on, or it was non-blocking when it was taken over.
            impl From<$name> for OwnedFd {
                fn from(socket: $name) -> Self {
                    socket.0.into_fd().into()
                }
            }

            impl AsFd for $name {
                fn as_fd(&self) -> BorrowedFd<'_> {
                    self.0.std.as_fd()
                }
            }

            impl AsRawFd for $name {
                fn as_raw_fd(&self) -> RawFd {
                    self.0.std.as_raw_fd()
                }
            }

            impl IntoRawFd for $name {
                fn into_raw_fd(self) -> RawFd {
                    OwnedFd::from(self).into_raw_fd()
                }
            }

            impl FromRawFd for $name {
                unsafe fn from_raw_fd(fd: RawFd) -> Self {
                    // SAFETY: passed on to the caller.
                    unsafe { OwnedFd::from_raw_fd(fd) }.into()
                }
            }

            // A panic leaves nothing half done that a later call could see.
            impl std::panic::UnwindSafe for $name {}
            impl std::panic::RefUnwindSafe for $name {}

            impl fmt::Debug for $name {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    self.0.std.fmt(f)
                }
            }
        };
    };
}

/// Defines the timeouts of a socket that moves data.
macro_rules! timeouts {
    () => {
        /// Limits each wait for data. A call that reaches the limit gives `WouldBlock`.
        /// The [module](crate::net#what-every-socket-has) has an example.
        ///
        /// # Errors
        ///
        /// `InvalidInput` for a zero duration.
        pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
            self.0.options.set_timeout(std::os::fd::AsFd::as_fd(self), Direction::Read, timeout)
        }

        /// Limits each wait for room to write. A call that reaches the limit gives `WouldBlock`.
        /// The [module](crate::net#what-every-socket-has) has an example.
        ///
        /// # Errors
        ///
        /// `InvalidInput` for a zero duration.
        pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
            self.0.options.set_timeout(std::os::fd::AsFd::as_fd(self), Direction::Write, timeout)
        }

        /// The limit on each wait for data.
        /// The [module](crate::net#what-every-socket-has) has an example.
        pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
            self.0.options.given_timeout(std::os::fd::AsFd::as_fd(self), Direction::Read)
        }

        /// The limit on each wait for room to write.
        /// The [module](crate::net#what-every-socket-has) has an example.
        pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
            self.0.options.given_timeout(std::os::fd::AsFd::as_fd(self), Direction::Write)
        }
    };
}

/// Defines what both kinds of datagram socket have. `from_nobody` must be in scope: it gives what
/// `recv_from` does after a shutdown.
macro_rules! datagrams {
    () => {
        /// Sends a datagram to the peer that it is connected to.
        /// [`UdpSocket::peek`](crate::net::UdpSocket::peek) has an example.
        #[track_caller]
        pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
            block_on_write(Some(&self.0.source.target), self.send_async(buf))
        }

        /// The future of [`send`](Self::send).
        pub async fn send_async(&self, buf: &[u8]) -> io::Result<usize> {
            self.0.call(Direction::Write, |socket| socket.send(buf)).await
        }

        /// Waits for a datagram. What does not fit in `buf` is dropped.
        /// [`UdpSocket::peek`](crate::net::UdpSocket::peek) has an example.
        #[track_caller]
        pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
            block_on_io(self.recv_async(buf))
        }

        /// The future of [`recv`](Self::recv).
        pub async fn recv_async(&self, buf: &mut [u8]) -> io::Result<usize> {
            self.0.receive(|socket| socket.recv(buf), || Ok(0)).await
        }

        /// [`recv`](Self::recv) that also says who sent it.
        /// [`UdpSocket`](crate::net::UdpSocket) has an example.
        #[track_caller]
        pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
            block_on_io(self.recv_from_async(buf))
        }

        /// The future of [`recv_from`](Self::recv_from).
        pub async fn recv_from_async(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
            self.0.receive(|socket| socket.recv_from(buf), from_nobody).await
        }

        forward! {
            /// The address that it is bound to.
            /// [`UdpSocket`](crate::net::UdpSocket) has an example.
            fn local_addr(&self) -> SocketAddr;
            /// The address that it is connected to.
            /// [`UdpSocket::peek`](crate::net::UdpSocket::peek) has an example.
            fn peer_addr(&self) -> SocketAddr;
        }

        timeouts!();
    };
}

pub(super) use {datagrams, forward, socket, timeouts};
