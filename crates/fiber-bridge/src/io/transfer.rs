//! [`Async`] builds its I/O traits on those of the value that it holds, or of a reference to that.

#![forbid(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::io::{AsyncRead, AsyncWrite};

use super::blocking::block_on_transfer;
use super::{Async, Attempt, Operation, poll_call, read_loops, write_loops};
use crate::driver::Direction;

impl<T> Async<T> {
    #[track_caller]
    fn wait_mut<R>(
        &mut self,
        direction: Direction,
        mut call: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        block_on_transfer(
            &self.waits.source.target,
            direction,
            Operation::new(&self.waits.source, direction, None, |_| call(&mut self.inner)),
        )
    }

    fn poll_mut<R>(
        &mut self,
        direction: Direction,
        cx: &mut Context<'_>,
        mut call: impl FnMut(&mut T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        poll_call(&self.waits.source, direction, Attempt::Always, cx, |_| call(&mut self.inner))
    }

    #[track_caller]
    fn wait_shared<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&mut &T) -> io::Result<R>,
    ) -> io::Result<R> {
        block_on_transfer(
            &self.waits.source.target,
            direction,
            self.call(direction, |mut inner| call(&mut inner)),
        )
    }

    fn poll_shared<R>(
        &self,
        direction: Direction,
        cx: &mut Context<'_>,
        mut call: impl FnMut(&mut &T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        poll_call(&self.waits.source, direction, Attempt::Always, cx, |_| call(&mut &self.inner))
    }
}

impl<T> Unpin for Async<T> {}

macro_rules! transfers {
    ($kind:ty, $wait:ident, $poll:ident, where $($inner:tt)*) => {
        impl<T> Read for $kind where $($inner)*: Read {
            #[track_caller]
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                self.$wait(Direction::Read, |inner| inner.read(buf))
            }

            #[track_caller]
            fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.$wait(Direction::Read, |inner| inner.read_vectored(bufs))
            }

            read_loops!();
        }

        impl<T> Write for $kind where $($inner)*: Write {
            #[track_caller]
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                self.$wait(Direction::Write, |inner| inner.write(buf))
            }

            #[track_caller]
            fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
                self.$wait(Direction::Write, |inner| inner.write_vectored(bufs))
            }

            #[track_caller]
            fn flush(&mut self) -> io::Result<()> {
                self.$wait(Direction::Write, |inner| inner.flush())
            }

            write_loops!();
        }

        impl<T> AsyncRead for $kind where $($inner)*: Read {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
                self.get_mut().$poll(Direction::Read, cx, |inner| inner.read(buf))
            }

            fn poll_read_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &mut [IoSliceMut<'_>]) -> Poll<io::Result<usize>> {
                self.get_mut().$poll(Direction::Read, cx, |inner| inner.read_vectored(bufs))
            }
        }

        impl<T> AsyncWrite for $kind where $($inner)*: Write {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                self.get_mut().$poll(Direction::Write, cx, |inner| inner.write(buf))
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                self.get_mut().$poll(Direction::Write, cx, |inner| inner.write_vectored(bufs))
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().$poll(Direction::Write, cx, |inner| inner.flush())
            }

            fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.poll_flush(cx)
            }
        }
    };
}

transfers!(Async<T>, wait_mut, poll_mut, where T);
transfers!(&Async<T>, wait_shared, poll_shared, where for<'a> &'a T);
