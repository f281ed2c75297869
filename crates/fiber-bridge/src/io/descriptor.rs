//! `Async` makes any descriptor that the kernel can poll wait as a socket does.

#![forbid(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures::FutureExt;

use super::watch::{Waits, Watch};
use super::{Nonblocking, block_on_write};
use crate::context::{JoinHandle, block_on_io};
use crate::driver::Direction;
use crate::task;

/// Makes a pipe, terminal, eventfd or any other pollable descriptor wait as this library's sockets do.
///
/// Any number of jobs may wait on it at once. An error or a hang-up counts as ready in both
/// directions, and the next call on the descriptor says which it was. A regular file is always
/// ready: use [`fs`](crate::fs) for those.
///
/// ```
/// use std::io::Write;
/// use fiber_bridge::{fiber, io::Async};
///
/// let (reader, mut writer) = std::io::pipe()?;
/// let mut reader = Async::new(reader)?;
/// let listener = fiber::spawn(move || std::io::read_to_string(&mut reader));
/// writer.write_all(b"hello")?;
/// drop(writer);
/// assert_eq!(listener.join()??, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// Every wait gives `ECANCELED` if its job is cancelled, or [`cancel`](Self::cancel) is called.
///
/// # Cancel safety
///
/// A wait that is interrupted or dropped has moved no data.
pub struct Async<T> {
    // These two come first, so that they are dropped while the descriptor is still open.
    pub(super) waits: Waits,
    _flag: Nonblocking,
    pub(super) inner: T,
}

impl<T: AsFd> Async<T> {
    /// Takes over `inner`, which must keep the same descriptor from now on.
    ///
    /// This sets `O_NONBLOCK`, which duplicates of the descriptor share, also in other processes.
    /// Dropping it puts the flag back as it was. [`Async`] has an example.
    pub fn new(inner: T) -> io::Result<Async<T>> {
        let _flag = Nonblocking::set(inner.as_fd())?;
        Ok(Async { waits: Waits::new(inner.as_fd()), _flag, inner })
    }

    /// Waits until a read would not block.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let (reader, mut writer) = std::io::pipe()?;
    /// let reader = fiber_bridge::io::Async::new(reader)?;
    /// std::thread::spawn(move || writer.write_all(b"!"));
    /// reader.readable()?;
    /// assert!(reader.readable_timeout(std::time::Duration::ZERO).is_ok());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn readable(&self) -> io::Result<()> {
        block_on_io(self.readable_async())
    }

    /// The future of [`readable`](Self::readable).
    pub async fn readable_async(&self) -> io::Result<()> {
        self.watch_readable().ready(None).await
    }

    /// [`readable`](Self::readable) that gives `TimedOut` after `timeout`. With zero it only looks.
    ///
    /// ```
    /// use std::io::{ErrorKind, Write};
    /// use std::time::Duration;
    ///
    /// let (reader, mut writer) = std::io::pipe()?;
    /// let reader = fiber_bridge::io::Async::new(reader)?;
    /// assert_eq!(reader.readable_timeout(Duration::ZERO).unwrap_err().kind(), ErrorKind::TimedOut);
    /// writer.write_all(b"!")?;
    /// reader.readable()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// ```
    /// let (reader, _silent) = std::io::pipe()?;
    /// let waited = fiber_bridge::io::Async::new(reader)?.readable_timeout(std::time::Duration::ZERO);
    /// assert_eq!(waited.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn readable_timeout(&self, timeout: Duration) -> io::Result<()> {
        block_on_io(self.readable_timeout_async(timeout))
    }

    /// The future of [`readable_timeout`](Self::readable_timeout).
    pub async fn readable_timeout_async(&self, timeout: Duration) -> io::Result<()> {
        self.watch_readable().ready(Some(timeout)).await
    }

    /// Waits until a write would not block.
    ///
    /// ```
    /// let (_reader, writer) = std::io::pipe()?;
    /// assert!(fiber_bridge::io::Async::new(writer)?.writable().is_ok());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn writable(&self) -> io::Result<()> {
        block_on_write(Some(&self.waits.source.target), self.writable_async())
    }

    /// The future of [`writable`](Self::writable).
    pub async fn writable_async(&self) -> io::Result<()> {
        self.watch_writable().ready(None).await
    }

    /// [`writable`](Self::writable) that gives `TimedOut` after `timeout`. With zero it only looks.
    ///
    /// ```
    /// let (_reader, writer) = std::io::pipe()?;
    /// let writer = fiber_bridge::io::Async::new(writer)?;
    /// assert!(writer.writable_timeout(std::time::Duration::ZERO).is_ok());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn writable_timeout(&self, timeout: Duration) -> io::Result<()> {
        block_on_write(Some(&self.waits.source.target), self.writable_timeout_async(timeout))
    }

    /// The future of [`writable_timeout`](Self::writable_timeout).
    pub async fn writable_timeout_async(&self, timeout: Duration) -> io::Result<()> {
        self.watch_writable().ready(Some(timeout)).await
    }

    /// [`readable`](Self::readable) as one of the things that [`wait_any`](super::wait_any) waits for.
    /// [`wait_any_timeout`](super::wait_any_timeout) has an example.
    pub fn watch_readable(&self) -> Watch<'_> {
        self.waits.watch(self.as_fd(), Direction::Read)
    }

    /// [`writable`](Self::writable) as one of the things that [`wait_any`](super::wait_any) waits for.
    /// [`wait_any_timeout`](super::wait_any_timeout) has an example.
    pub fn watch_writable(&self) -> Watch<'_> {
        self.waits.watch(self.as_fd(), Direction::Write)
    }
}

impl<T: AsFd + Send + Sync + 'static> Async<T> {
    /// Calls `callback` once, with what [`readable`](Self::readable) would have returned.
    ///
    /// It runs in a task of the current runtime, so it may wait. Until then it holds no stack.
    /// Cancelling that task drops the callback uncalled.
    ///
    /// ```
    /// use std::io::Write;
    /// use std::sync::Arc;
    /// use fiber_bridge::io::Async;
    ///
    /// let (reader, mut writer) = std::io::pipe()?;
    /// let reader = Arc::new(Async::new(reader)?);
    /// let called = reader.on_readable(|outcome| outcome.is_ok());
    /// writer.write_all(b"!")?;
    /// assert!(called.join()?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn on_readable<R: Send + 'static>(
        self: &Arc<Self>,
        callback: impl FnOnce(io::Result<()>) -> R + Send + 'static,
    ) -> JoinHandle<R> {
        task::spawn(self.ready_later(Direction::Read).map(callback))
    }

    /// [`on_readable`](Self::on_readable) for [`writable`](Self::writable).
    ///
    /// ```
    /// let (_reader, writer) = std::io::pipe()?;
    /// let writer = std::sync::Arc::new(fiber_bridge::io::Async::new(writer)?);
    /// assert!(writer.on_writable(|outcome| outcome.is_ok()).join()?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn on_writable<R: Send + 'static>(
        self: &Arc<Self>,
        callback: impl FnOnce(io::Result<()>) -> R + Send + 'static,
    ) -> JoinHandle<R> {
        task::spawn(self.ready_later(Direction::Write).map(callback))
    }

    /// A wait that counts as under way from now, however late its first poll is.
    fn ready_later(
        self: &Arc<Self>,
        direction: Direction,
    ) -> impl Future<Output = io::Result<()>> + use<T> {
        let (this, began) = (self.clone(), self.waits.begin());
        async move { this.waits.watch(this.as_fd(), direction).ready_since(began, None).await }
    }
}

impl<T> Async<T> {
    /// The value that owns the descriptor.
    ///
    /// ```
    /// let (socket, _peer) = std::os::unix::net::UnixStream::pair()?;
    /// assert!(fiber_bridge::io::Async::new(socket)?.get_ref().local_addr()?.is_unnamed());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Gives the value back, with `O_NONBLOCK` as it was at first.
    ///
    /// ```
    /// let (reader, _) = std::io::pipe()?;
    /// let blocking_again = fiber_bridge::io::Async::new(reader)?.into_inner();
    /// assert_eq!(std::io::read_to_string(blocking_again)?, "");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Makes a non-blocking call that reads, and waits and makes it again while it gives `WouldBlock`.
    ///
    /// ```
    /// use std::os::unix::net::UnixDatagram;
    /// use fiber_bridge::io::Async;
    ///
    /// let (near, far) = UnixDatagram::pair()?;
    /// let near = Async::new(near)?;
    /// far.send(b"ping")?;
    /// assert_eq!(near.read_with(|socket| socket.recv(&mut [0; 16]))?, 4);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn read_with<R>(&self, call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        block_on_io(self.read_with_async(call))
    }

    /// The future of [`read_with`](Self::read_with).
    pub async fn read_with_async<R>(&self, call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.call(Direction::Read, call).await
    }

    /// Makes a non-blocking call that writes, and waits and makes it again while it gives `WouldBlock`.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let (reader, writer) = std::io::pipe()?;
    /// let writer = fiber_bridge::io::Async::new(writer)?;
    /// writer.writable()?;
    /// writer.writable_timeout(std::time::Duration::ZERO)?;
    /// writer.write_with(|mut pipe| pipe.write(b"one, "))?;
    /// writer.get_ref().write_all(b"two, ")?;
    /// writer.into_inner().write_all(b"three")?;
    /// assert_eq!(std::io::read_to_string(reader)?, "one, two, three");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// ```
    /// let (near, _far) = std::os::unix::net::UnixDatagram::pair()?;
    /// assert_eq!(fiber_bridge::io::Async::new(near)?.write_with(|socket| socket.send(b"ping"))?, 4);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn write_with<R>(&self, call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        block_on_write(Some(&self.waits.source.target), self.write_with_async(call))
    }

    /// The future of [`write_with`](Self::write_with).
    pub async fn write_with_async<R>(
        &self,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.call(Direction::Write, call).await
    }

    /// Ends the waits and callbacks that are under way with `ECANCELED`. Later ones wait as usual.
    ///
    /// It does not reach `poll_read` and `poll_write`, which have no beginning to tell by.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use fiber_bridge::{fiber::Cancelled, io::Async};
    ///
    /// let (reader, _writer) = std::io::pipe()?;
    /// let reader = Arc::new(Async::new(reader)?);
    /// let called = reader.on_readable(|outcome| outcome);
    /// reader.cancel();
    /// assert!(Cancelled::matches(&called.join()?.unwrap_err()));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// ```
    /// use fiber_bridge::{fiber::Cancelled, io::Async};
    ///
    /// let (reader, _silent) = std::io::pipe()?;
    /// let reader = std::sync::Arc::new(Async::new(reader)?);
    /// let called = reader.on_readable(|outcome| outcome.unwrap_err());
    /// reader.cancel();
    /// assert!(Cancelled::matches(&called.join()?));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn cancel(&self) {
        self.waits.cancel();
    }

    pub(super) fn call<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        self.waits.call(self.waits.begin(), direction, None, move || call(&self.inner))
    }
}

impl<T: AsFd> AsFd for Async<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: AsFd> AsRawFd for Async<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: fmt::Debug> fmt::Debug for Async<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Async").field(&self.inner).finish()
    }
}
