//! These macros give tokio's I/O traits to a type of ours that has those of `futures`.

/// Implements tokio's `AsyncRead`.
macro_rules! tokio_read {
    ($($reader:ty),*) => {$(
        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncRead for $reader {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut tokio::io::ReadBuf<'_>) -> Poll<io::Result<()>> {
                // The room has to be zeroed, so it is no more than a pipe holds by default.
                let room = buf.initialize_unfilled_to(buf.remaining().min(64 << 10));
                futures::AsyncRead::poll_read(self, cx, room).map_ok(|count| buf.advance(count))
            }
        }
    )*};
}

/// Implements tokio's `AsyncWrite`. `vectored` says whether one write takes several buffers.
macro_rules! tokio_write {
    ($($writer:ty),*; vectored: $vectored:literal) => {$(
        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncWrite for $writer {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                futures::AsyncWrite::poll_write(self, cx, buf)
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                futures::AsyncWrite::poll_write_vectored(self, cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                $vectored
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                futures::AsyncWrite::poll_flush(self, cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                futures::AsyncWrite::poll_close(self, cx)
            }
        }
    )*};
}

pub(crate) use {tokio_read, tokio_write};
