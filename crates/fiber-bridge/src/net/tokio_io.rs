//! The streams have tokio's I/O traits, and read into its buffers without zeroing them.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, ReadBuf};

use super::stream::Transfer;
use super::{TcpStream, UnixStream};
use crate::driver::Direction;
use crate::io::tokio_write;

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

macro_rules! read_in_place {
    ($($stream:ty),*) => {$(
        impl AsyncRead for $stream {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                self.0.poll_transfer(cx, buf).map_ok(drop)
            }
        }
    )*};
}

read_in_place!(TcpStream, &TcpStream, UnixStream, &UnixStream);
tokio_write!(TcpStream, &TcpStream, UnixStream, &UnixStream; vectored: true);
