//! This file has the reads, writes and seeks of a [`File`].
//!
//! Bytes move only inside a call or a poll, straight between the caller's buffer and the kernel. So
//! a result is the caller's own, and a wait that is given up has moved nothing.

use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::io::{AsyncRead, AsyncSeek, AsyncWrite};

use super::File;
use crate::context::{block_on_io, budget, interpose};
use crate::driver::Direction;
use crate::io::{
    Attempt, Operation, Stream, block_on_write, poll_call, read_loops, write_loops, write_whole,
};
use crate::sys::file::{Backing, is_nonblocking, total};

/// How one call is made.
#[derive(Clone, Copy)]
enum Mode {
    /// As std makes it, because it waits for no peer.
    Direct,
    /// The same, and its `WouldBlock` is for the caller, who has set `O_NONBLOCK`.
    Nonblocking,
    Stream(Stream),
}

impl Mode {
    fn limit(self) -> Option<Duration> {
        matches!(self, Mode::Nonblocking).then_some(Duration::ZERO)
    }
}

impl File {
    /// The future of [`Read::read`].
    pub async fn read_async(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_vectored_async(&mut [IoSliceMut::new(buf)]).await
    }

    /// The future of [`Read::read_vectored`].
    pub async fn read_vectored_async(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let len = total(bufs);
        poll_fn(|cx| self.poll_cached(len, cx)).await;
        let mode = self.mode(Direction::Read, len);
        Operation::new(&self.source, Direction::Read, mode.limit(), |_| self.try_read(mode, bufs))
            .await
    }

    /// The future of [`Write::write`]. A pipe or a terminal takes only what it has room for.
    pub async fn write_async(&self, buf: &[u8]) -> io::Result<usize> {
        self.write_vectored_async(&[IoSlice::new(buf)]).await
    }

    /// The future of [`Write::write_vectored`].
    pub async fn write_vectored_async(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_once(self.mode(Direction::Write, total(bufs)), bufs).await
    }

    /// The future of [`FileExt::read_at`].
    pub async fn read_at_async(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        budget::consume().await;
        match self.is_stored {
            true => self.fetcher.read_at(&self.std, buf, offset).await,
            false => self.std.read_at(buf, offset),
        }
    }

    /// The future of [`FileExt::write_at`].
    pub async fn write_at_async(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        self.in_place(|file| file.write_at(buf, offset)).await
    }

    fn seek_now(&self, position: SeekFrom) -> io::Result<u64> {
        self.fetcher.forget_position();
        (&*self.std).seek(position)
    }

    fn poll_cached(&self, len: usize, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_stored { self.fetcher.poll_cached(&self.std, len, cx) } else { Poll::Ready(()) }
    }

    fn mode(&self, direction: Direction, len: usize) -> Mode {
        // Some of the kernel's own files wait for news, as `/proc/kmsg` does.
        let may_wait = !self.is_stored
            || direction == Direction::Read && self.fetcher.backing() == Backing::Kernel;
        match self.stream.filter(|_| may_wait) {
            None => Mode::Direct,
            Some(_) if is_nonblocking(self.as_fd()) => Mode::Nonblocking,
            Some(_) if len == 0 => Mode::Direct,
            Some(stream) => Mode::Stream(stream),
        }
    }

    fn try_read(&self, mode: Mode, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        interpose::disable(|| match (mode, bufs) {
            (Mode::Stream(stream), bufs) => stream.try_read(&self.std, bufs),
            (_, [buf]) => (&*self.std).read(buf),
            (_, bufs) => (&*self.std).read_vectored(bufs),
        })
    }

    fn try_write(&self, mode: Mode, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        interpose::disable(|| match (mode, bufs) {
            (Mode::Stream(stream), bufs) => stream.try_write(&self.std, bufs),
            (_, [buf]) => (&*self.std).write(buf),
            (_, bufs) => (&*self.std).write_vectored(bufs),
        })
    }

    async fn write_once(&self, mode: Mode, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        Operation::new(&self.source, Direction::Write, mode.limit(), |_| self.try_write(mode, bufs))
            .await
    }

    #[track_caller]
    fn write_blocking(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.mode(Direction::Write, total(bufs)) {
            mode @ Mode::Stream(_) => write_whole(&self.source.target, bufs, async |bufs| {
                self.write_once(mode, bufs).await
            }),
            mode => block_on_write(Some(&self.source.target), self.write_once(mode, bufs)),
        }
    }
}

macro_rules! io_traits {
    ($($file:ty),*) => {$(
        impl Read for $file {
            #[track_caller]
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                block_on_io(self.read_async(buf))
            }

            #[track_caller]
            fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                block_on_io(self.read_vectored_async(bufs))
            }

            read_loops!();
        }

        impl Write for $file {
            #[track_caller]
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                self.write_blocking(&[IoSlice::new(buf)])
            }

            #[track_caller]
            fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
                self.write_blocking(bufs)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }

            write_loops!();
        }

        impl Seek for $file {
            fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
                block_on_write(None, self.in_place(|_| self.seek_now(position)))
            }
        }

        impl AsyncRead for $file {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
                self.poll_read_vectored(cx, &mut [IoSliceMut::new(buf)])
            }

            fn poll_read_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &mut [IoSliceMut<'_>]) -> Poll<io::Result<usize>> {
                ready!(self.poll_cached(total(bufs), cx));
                let mode = self.mode(Direction::Read, total(bufs));
                poll_call(&self.source, Direction::Read, Attempt::Always, cx, |_| self.try_read(mode, bufs))
            }
        }

        impl AsyncWrite for $file {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                self.poll_write_vectored(cx, &[IoSlice::new(buf)])
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                let mode = self.mode(Direction::Write, total(bufs));
                poll_call(&self.source, Direction::Write, Attempt::Always, cx, |_| self.try_write(mode, bufs))
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }
        }

        impl AsyncSeek for $file {
            fn poll_seek(self: Pin<&mut Self>, cx: &mut Context<'_>, position: SeekFrom) -> Poll<io::Result<u64>> {
                budget::poll_consume(cx).map(|()| self.seek_now(position))
            }
        }
    )*};
}

io_traits!(File, &File);

impl FileExt for File {
    #[track_caller]
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        block_on_io(self.read_at_async(buf, offset))
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        block_on_write(None, self.write_at_async(buf, offset))
    }
}
