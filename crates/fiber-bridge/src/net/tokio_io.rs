//! tokio's I/O traits for the streams.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Transfer;
use super::{TcpStream, UnixStream};
use crate::driver::Direction;

impl<T: AsFd> Transfer<T> for &mut ReadBuf<'_> {
    const DIRECTION: Direction = Direction::Read;

    fn size(&self) -> usize {
        self.remaining()
    }

    fn attempt(&mut self, stream: &T) -> io::Result<usize> {
        // SAFETY: `recv` writes only initialised bytes.
        let count = SockRef::from(stream).recv(unsafe { self.unfilled_mut() })?;
        // SAFETY: it has written this many.
        unsafe { self.assume_init(count) };
        self.advance(count);
        Ok(count)
    }
}

macro_rules! tokio_io {
    ($($stream:ty),*) => {$(
        impl AsyncRead for $stream {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                self.0.poll_transfer(cx, buf).map_ok(drop)
            }
        }

        impl AsyncWrite for $stream {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                self.0.poll_transfer(cx, buf)
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                self.0.poll_transfer(cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                futures::AsyncWrite::poll_close(self, cx)
            }
        }
    )*};
}

tokio_io!(TcpStream, &TcpStream, UnixStream, &UnixStream);
