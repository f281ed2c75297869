//! `FromTokio` presents tokio's I/O traits as those of `futures`.

#![forbid(unsafe_code)]

use std::io::{self, IoSlice, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::io::{AsyncBufRead, AsyncRead, AsyncSeek, AsyncWrite};
use pin_project::pin_project;
use tokio::io::ReadBuf;

use super::SyncIo;

impl<T> SyncIo<FromTokio<T>> {
    /// [`new`](Self::new) for a stream that has tokio's traits.
    ///
    /// ```
    /// use fiber_bridge::io::SyncIo;
    ///
    /// let stream = SyncIo::from_tokio(&b"any tokio::io::AsyncRead"[..]);
    /// assert!(std::io::read_to_string(stream)?.ends_with("AsyncRead"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn from_tokio(stream: T) -> Self {
        SyncIo::new(FromTokio { stream, seeking: None })
    }
}

/// One of tokio's streams, inside a [`SyncIo`].
///
/// ```
/// let mut stream = fiber_bridge::io::SyncIo::from_tokio(vec![1]).into_inner();
/// stream.get_mut().push(2);
/// assert_eq!(stream.get_ref().len(), 2);
/// assert_eq!(stream.into_inner(), [1, 2]);
/// ```
///
/// ```
/// use std::io::Write;
///
/// let mut stream = fiber_bridge::io::SyncIo::from_tokio(Vec::new());
/// stream.write_all(b"hello")?;
/// assert_eq!(stream.get_ref().get_ref(), b"hello");
/// stream.get_mut().get_mut().push(b'!');
/// assert_eq!(stream.into_inner().into_inner(), b"hello!");
/// # Ok::<(), std::io::Error>(())
/// ```
#[pin_project]
#[derive(Debug)]
pub struct FromTokio<T> {
    #[pin]
    stream: T,
    /// The seek that has been started.
    seeking: Option<SeekFrom>,
}

impl<T> FromTokio<T> {
    /// The stream. [`FromTokio`] has an example.
    pub fn get_ref(&self) -> &T {
        &self.stream
    }

    /// The stream. [`FromTokio`] has an example.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.stream
    }

    /// Gives the stream back. [`FromTokio`] has an example.
    pub fn into_inner(self) -> T {
        self.stream
    }

    /// The stream, for anything but a seek. One that was under way has been given up.
    fn stream(self: Pin<&mut Self>) -> Pin<&mut T> {
        let this = self.project();
        *this.seeking = None;
        this.stream
    }
}

impl<T: tokio::io::AsyncRead> AsyncRead for FromTokio<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut buf = ReadBuf::new(buf);
        self.stream().poll_read(cx, &mut buf).map_ok(|()| buf.filled().len())
    }
}

impl<T: tokio::io::AsyncBufRead> AsyncBufRead for FromTokio<T> {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        self.stream().poll_fill_buf(cx)
    }

    fn consume(self: Pin<&mut Self>, amount: usize) {
        self.stream().consume(amount);
    }
}

impl<T: tokio::io::AsyncWrite> AsyncWrite for FromTokio<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write_vectored(cx, bufs)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}

impl<T: tokio::io::AsyncSeek> AsyncSeek for FromTokio<T> {
    fn poll_seek(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        position: SeekFrom,
    ) -> Poll<io::Result<u64>> {
        let mut this = self.project();
        if *this.seeking != Some(position) {
            // tokio refuses to start a seek while a write or another seek is under way.
            ready!(this.stream.as_mut().poll_complete(cx))?;
            this.stream.as_mut().start_seek(position)?;
            *this.seeking = Some(position);
        }
        let reached = ready!(this.stream.poll_complete(cx));
        *this.seeking = None;
        Poll::Ready(reached)
    }
}
