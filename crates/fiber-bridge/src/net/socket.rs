//! What every kind of socket has: its place in a reactor, its timeouts, and its conversions.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use socket2::SockRef;

use crate::driver::{Direction, Source};
use crate::io::Operation;

/// One of std's sockets, in non-blocking mode.
pub(super) struct Socket<T> {
    // First, so that it is dropped while the descriptor is still open.
    pub(super) source: Source,
    pub(super) patience: Arc<Patience>,
    pub(super) std: T,
}

/// How long calls wait. Clones of a socket share it, as they share the kernel's options.
#[derive(Default)]
pub(super) struct Patience {
    /// Nanoseconds for each direction, or zero for no limit.
    timeouts: [AtomicU64; 2],
    nonblocking: AtomicBool,
}

impl Patience {
    #[inline]
    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        let nanos = self.timeouts[direction as usize].load(Relaxed);
        (nanos != 0).then(|| Duration::from_nanos(nanos))
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let nanos = timeout.map(refuse_zero).transpose()?.unwrap_or_default().as_nanos();
        self.timeouts[direction as usize].store(nanos.try_into().unwrap_or(u64::MAX), Relaxed);
        Ok(())
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) {
        self.nonblocking.store(nonblocking, Relaxed);
    }

    #[inline]
    pub(super) fn limit(&self, direction: Direction) -> Option<Duration> {
        if self.nonblocking.load(Relaxed) { Some(Duration::ZERO) } else { self.timeout(direction) }
    }
}

pub(super) fn refuse_zero(timeout: Duration) -> io::Result<Duration> {
    let refusal = || io::Error::new(ErrorKind::InvalidInput, "cannot set a 0 duration timeout");
    if timeout.is_zero() { Err(refusal()) } else { Ok(timeout) }
}

impl<T: AsFd + From<OwnedFd>> Socket<T> {
    /// `std` must be non-blocking already.
    pub(super) fn new(std: T) -> Socket<T> {
        Socket::with_patience(std, Arc::default())
    }

    fn with_patience(std: T, patience: Arc<Patience>) -> Socket<T> {
        Socket { source: Source::new(std.as_fd().as_raw_fd()), patience, std }
    }

    /// Makes `std` non-blocking, and takes its timeouts over from the kernel. Those calls fail
    /// only on what is no socket, and then so does every other.
    pub(super) fn adopt(std: T) -> (Socket<T>, io::Result<()>) {
        let socket = Socket::new(std);
        let kernel = SockRef::from(&socket.std);
        let adopted = kernel.set_nonblocking(true).and_then(|()| {
            socket.patience.set_timeout(Direction::Read, kernel.read_timeout()?)?;
            socket.patience.set_timeout(Direction::Write, kernel.write_timeout()?)
        });
        (socket, adopted)
    }

    /// Hands the timeouts back to the kernel. It fails as [`adopt`](Self::adopt) does.
    pub(super) fn release(self) -> (T, io::Result<()>) {
        let kernel = SockRef::from(&self.std);
        // Less than the kernel's unit would mean no limit.
        let timeout =
            |direction| Some(self.patience.timeout(direction)?.max(Duration::from_micros(1)));
        let released = kernel
            .set_read_timeout(timeout(Direction::Read))
            .and_then(|()| kernel.set_write_timeout(timeout(Direction::Write)));
        (self.std, released)
    }

    pub(super) fn try_clone(&self) -> io::Result<Socket<T>> {
        let duplicate = self.std.as_fd().try_clone_to_owned()?;
        Ok(Socket::with_patience(duplicate.into(), self.patience.clone()))
    }

    /// Makes `call` until it gives anything but `WouldBlock`, or the socket's timeout has passed.
    #[inline]
    pub(super) fn call<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        let limit = self.patience.limit(direction);
        Operation::new(&self.source, direction, limit, move |_| call(&self.std))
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
                /// which duplicates of the descriptor share.
                pub fn from_std(socket: $std) -> io::Result<Self> {
                    let (socket, adopted) = Socket::adopt(socket);
                    adopted.map(|()| Self(socket))
                }

                /// Gives std's socket, with the same timeouts. It is still in non-blocking mode,
                /// because clones of this one depend on that.
                pub fn into_std(self) -> io::Result<$std> {
                    let (socket, released) = self.0.release();
                    released.map(|()| socket)
                }

                /// Makes another handle to this socket, with a descriptor of its own. They share
                /// their options and timeouts.
                pub fn try_clone(&self) -> io::Result<Self> {
                    self.0.try_clone().map(Self)
                }

                /// Makes calls and their `_async` twins give `WouldBlock` in place of waiting.
                pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
                    self.0.patience.set_nonblocking(nonblocking);
                    Ok(())
                }

                forward! {
                    /// Takes the socket's pending error, `SO_ERROR`.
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

            impl From<$name> for OwnedFd {
                fn from(socket: $name) -> Self {
                    socket.0.release().0.into()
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
        ///
        /// # Errors
        ///
        /// `InvalidInput` for a zero duration.
        pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
            self.0.patience.set_timeout(Direction::Read, timeout)
        }

        /// Limits each wait for room to write. A call that reaches the limit gives `WouldBlock`.
        ///
        /// # Errors
        ///
        /// `InvalidInput` for a zero duration.
        pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
            self.0.patience.set_timeout(Direction::Write, timeout)
        }

        /// The limit on each wait for data.
        pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
            Ok(self.0.patience.timeout(Direction::Read))
        }

        /// The limit on each wait for room to write.
        pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
            Ok(self.0.patience.timeout(Direction::Write))
        }
    };
}

/// Defines what both kinds of datagram socket have.
macro_rules! datagrams {
    () => {
        /// Sends a datagram to the peer that it is connected to.
        pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
            block_on_io(self.send_async(buf))
        }

        /// The future of [`send`](Self::send).
        pub async fn send_async(&self, buf: &[u8]) -> io::Result<usize> {
            self.0.call(Direction::Write, |socket| socket.send(buf)).await
        }

        /// Waits for a datagram. What does not fit in `buf` is dropped.
        pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
            block_on_io(self.recv_async(buf))
        }

        /// The future of [`recv`](Self::recv).
        pub async fn recv_async(&self, buf: &mut [u8]) -> io::Result<usize> {
            self.0.call(Direction::Read, |socket| socket.recv(buf)).await
        }

        /// [`recv`](Self::recv) that also says who sent it.
        pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
            block_on_io(self.recv_from_async(buf))
        }

        /// The future of [`recv_from`](Self::recv_from).
        pub async fn recv_from_async(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
            self.0.call(Direction::Read, |socket| socket.recv_from(buf)).await
        }

        forward! {
            /// The address that it is bound to.
            fn local_addr(&self) -> SocketAddr;
            /// The address that it is connected to.
            fn peer_addr(&self) -> SocketAddr;
        }

        timeouts!();
    };
}

pub(super) use {datagrams, forward, socket, timeouts};
