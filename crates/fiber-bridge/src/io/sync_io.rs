//! `SyncIo` builds std's I/O traits on their async twins.

#![forbid(unsafe_code)]

use std::fmt;
use std::future::poll_fn;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::pin::Pin;

use futures::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite,
    AsyncWriteExt,
};

use super::{block_on_write, read_loops, write_loops};
use crate::context::{WriteTarget, block_on_io};

/// Lets synchronous code, such as a decoder or a parser, use an async stream.
///
/// It has [`Read`], [`BufRead`], [`Write`] and [`Seek`] where the stream has their twins in
/// [`futures::io`]. Each call waits as [`fiber::block_on`](crate::fiber::block_on) does, and gives
/// `ECANCELED` if its job is cancelled. Put a stream that is not `Unpin` in [`Box::pin`].
///
/// ```
/// use std::io::BufRead;
/// use fiber_bridge::io::SyncIo;
/// use futures::{TryStreamExt, stream};
///
/// let body = stream::iter([Ok("one\ntw"), Ok("o\n")]).into_async_read();
/// let lines: Vec<_> = SyncIo::new(body).lines().collect::<Result<_, _>>()?;
/// assert_eq!(lines, ["one", "two"]);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct SyncIo<T>(T, WriteTarget);

impl<T: fmt::Debug> fmt::Debug for SyncIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncIo").field(&self.0).finish()
    }
}

impl<T> SyncIo<T> {
    /// Wraps a stream. Nothing is buffered here. [`SyncIo`] has an example.
    pub fn new(stream: T) -> SyncIo<T> {
        SyncIo(stream, WriteTarget::default())
    }

    /// The stream. [`into_inner`](Self::into_inner) has an example.
    pub fn get_ref(&self) -> &T {
        &self.0
    }

    /// The stream. [`into_inner`](Self::into_inner) has an example.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.0
    }

    /// Gives the stream back.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let mut sink = fiber_bridge::io::SyncIo::new(Vec::new());
    /// sink.write_all(b"hello")?;
    /// sink.get_mut().push(b'!');
    /// assert_eq!(sink.get_ref().len(), 6);
    /// assert_eq!(sink.into_inner(), b"hello!");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T: AsyncWrite + Unpin> SyncIo<T> {
    /// Flushes the stream and ends it. Dropping does neither.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let mut stream = fiber_bridge::io::SyncIo::new(futures::io::BufWriter::new(Vec::new()));
    /// stream.write_all(b"hello")?;
    /// assert!(stream.get_ref().get_ref().is_empty());
    /// stream.close()?;
    /// assert_eq!(stream.into_inner().into_inner(), b"hello");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn close(&mut self) -> io::Result<()> {
        block_on_write(Some(&self.1), self.0.close())
    }
}

impl<T: AsyncRead + Unpin> Read for SyncIo<T> {
    #[track_caller]
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        block_on_io(self.0.read(buf))
    }

    #[track_caller]
    fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        block_on_io(poll_fn(|cx| Pin::new(&mut self.0).poll_read_vectored(cx, bufs)))
    }

    read_loops!();
}

impl<T: AsyncBufRead + Unpin> BufRead for SyncIo<T> {
    #[track_caller]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        block_on_io(self.0.fill_buf())
    }

    fn consume(&mut self, amount: usize) {
        self.0.consume_unpin(amount);
    }
}

impl<T: AsyncWrite + Unpin> Write for SyncIo<T> {
    #[track_caller]
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        block_on_write(Some(&self.1), self.0.write(buf))
    }

    #[track_caller]
    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        block_on_write(Some(&self.1), self.0.write_vectored(bufs))
    }

    #[track_caller]
    fn flush(&mut self) -> io::Result<()> {
        block_on_write(Some(&self.1), self.0.flush())
    }

    write_loops!();
}

impl<T: AsyncSeek + Unpin> Seek for SyncIo<T> {
    #[track_caller]
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        block_on_write(Some(&self.1), self.0.seek(position))
    }
}
