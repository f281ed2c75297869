//! TCP and Unix streams read and write through this one code.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll};

use futures::FutureExt;

use super::socket::{Kind, Socket};
use crate::driver::{Direction, Seen};
use crate::io::{Attempt, Operation, poll_call, write_whole};
use crate::sys::{self, file::total};

/// One call moves a little under twice this many bytes at most.
const MANY_BYTES: usize = 1 << 30;

/// One of std's streams.
pub(super) trait Stream: Kind {
    /// Whether a call that moves less than it could has emptied or filled the kernel's buffer.
    const SHORT_MEANS_DRAINED: bool;
    /// Whether a read into no room gives zero, and not `EAGAIN`, when its timeout has passed.
    const EMPTY_READ_NEVER_FAILS: bool;
}

impl Stream for std::net::TcpStream {
    const SHORT_MEANS_DRAINED: bool = true;
    const EMPTY_READ_NEVER_FAILS: bool = true;
}

impl Stream for std::os::unix::net::UnixStream {
    // A read also stops where descriptors or credentials were sent.
    const SHORT_MEANS_DRAINED: bool = false;
    const EMPTY_READ_NEVER_FAILS: bool = false;
}

/// The buffers of one read or write.
pub(super) trait Transfer<T> {
    const DIRECTION: Direction;

    fn size(&self) -> usize;

    fn attempt(&mut self, stream: &T) -> io::Result<usize>;

    /// The kernel may answer for empty buffers whether or not the stream is ready.
    #[inline]
    fn when(&self) -> Attempt {
        if self.size() == 0 { Attempt::Always } else { Attempt::IfReady }
    }
}

macro_rules! transfer {
    ($buffers:ty, $direction:ident, $method:ident, $size:expr) => {
        impl<T> Transfer<T> for $buffers
        where
            for<'a> &'a T: $direction,
        {
            const DIRECTION: Direction = Direction::$direction;

            #[inline]
            fn size(&self) -> usize {
                $size(self)
            }

            #[inline]
            fn attempt(&mut self, mut stream: &T) -> io::Result<usize> {
                stream.$method(self)
            }
        }
    };
}

transfer!(&mut [u8], Read, read, <[u8]>::len);
transfer!(&[u8], Write, write, <[u8]>::len);
transfer!(&mut [IoSliceMut<'_>], Read, read_vectored, total);
transfer!(&[IoSlice<'_>], Write, write_vectored, total);

impl<T: Stream> Socket<T> {
    #[inline]
    fn attempt<B: Transfer<T>>(&self, buffers: &mut B, seen: Seen) -> io::Result<usize> {
        let (wanted, moved) = (buffers.size().min(MANY_BYTES), buffers.attempt(&self.std)?);
        if T::SHORT_MEANS_DRAINED && (1..wanted).contains(&moved) {
            self.source.clear_after_short_transfer(B::DIRECTION, seen);
        }
        Ok(moved)
    }

    #[inline]
    pub(super) fn transfer<B: Transfer<T>>(
        &self,
        mut buffers: B,
    ) -> impl Future<Output = io::Result<usize>> {
        let (when, size) = (buffers.when(), buffers.size());
        let call = move |seen| self.attempt(&mut buffers, seen);
        let operation = Operation::new(&self.source, B::DIRECTION, self, call).attempt(when);
        operation.map(move |result| match B::DIRECTION {
            Direction::Read => self.finish_read(size, result),
            Direction::Write => result,
        })
    }

    /// Gives what a blocking read of `size` bytes would have, where the non-blocking one differs.
    #[inline]
    pub(super) fn finish_read(&self, size: usize, result: io::Result<usize>) -> io::Result<usize> {
        let is_exempt = T::EMPTY_READ_NEVER_FAILS && size == 0 && !self.options.is_nonblocking();
        match result {
            Err(error) if is_exempt && error.kind() == ErrorKind::WouldBlock => Ok(0),
            result => result,
        }
    }

    #[inline]
    pub(super) fn poll_transfer<B: Transfer<T>>(
        &self,
        cx: &mut Context<'_>,
        mut buffers: B,
    ) -> Poll<io::Result<usize>> {
        let when = buffers.when();
        poll_call(&self.source, B::DIRECTION, when, cx, |seen| self.attempt(&mut buffers, seen))
    }

    #[inline]
    #[track_caller]
    pub(super) fn write_blocking(
        &self,
        bufs: &[IoSlice<'_>],
        is_vectored: bool,
    ) -> io::Result<usize>
    where
        for<'a> &'a T: Write,
    {
        write_whole(&self.source.target, bufs, async |bufs| match bufs {
            [buf] if !is_vectored => self.transfer(&**buf).await,
            bufs => self.transfer(bufs).await,
        })
    }

    pub(super) async fn read_exact(&self, mut buf: &mut [u8]) -> io::Result<()>
    where
        for<'a> &'a mut [u8]: Transfer<T>,
    {
        while !buf.is_empty() {
            match self.transfer(&mut *buf).await? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                read => buf = &mut buf[read..],
            }
        }
        Ok(())
    }

    pub(super) async fn write_all(&self, mut buf: &[u8]) -> io::Result<()>
    where
        for<'a> &'a [u8]: Transfer<T>,
    {
        while !buf.is_empty() {
            match self.transfer(buf).await? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => buf = &buf[written..],
            }
        }
        Ok(())
    }
}

/// One `sendfile`. It can be short at the end of the file, so that proves nothing about the socket.
pub(super) fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    offset: u64,
    count: usize,
) -> io::Result<usize> {
    /// Bounds how long one call can keep the worker waiting for the disk.
    const MAX_COUNT: usize = 1 << 20;

    sys::socket::send_file(socket, file, offset, count.min(MAX_COUNT))
}

/// Defines the reads and writes of a wrapper of `Socket<impl Stream>`.
macro_rules! stream {
    ($name:ident) => {
        impl $name {
            /// The future of [`Read::read`](io::Read::read).
            #[inline]
            pub async fn read_async(&self, buf: &mut [u8]) -> io::Result<usize> {
                self.0.transfer(buf).await
            }

            /// The future of [`Read::read_vectored`](io::Read::read_vectored).
            pub async fn read_vectored_async(&self, bufs: &mut [io::IoSliceMut<'_>]) -> io::Result<usize> {
                self.0.transfer(bufs).await
            }

            /// The future of [`Read::read_exact`](io::Read::read_exact). If it is dropped, what it
            /// has read is lost.
            pub async fn read_exact_async(&self, buf: &mut [u8]) -> io::Result<()> {
                self.0.read_exact(buf).await
            }

            /// The future of [`Write::write`](io::Write::write).
            #[inline]
            pub async fn write_async(&self, buf: &[u8]) -> io::Result<usize> {
                self.0.transfer(buf).await
            }

            /// The future of [`Write::write_vectored`](io::Write::write_vectored).
            pub async fn write_vectored_async(&self, bufs: &[io::IoSlice<'_>]) -> io::Result<usize> {
                self.0.transfer(bufs).await
            }

            /// The future of [`Write::write_all`](io::Write::write_all). If it is dropped, a part
            /// may have been written.
            pub async fn write_all_async(&self, buf: &[u8]) -> io::Result<()> {
                self.0.write_all(buf).await
            }

            /// Sends up to `count` bytes of a file from `offset`, with no copy through this
            /// process. Like a write, it returns how many it sent, and zero at the end of the
            /// file. The file's own position stays as it is.
            ///
            /// The calling thread waits for pages that are not in the kernel's cache, for at most
            /// 1 MiB a call. A peer that has gone raises `SIGPIPE`, which Rust programs ignore.
            ///
            /// ```
            /// use fiber_bridge::{fs, net::{Shutdown, UnixStream}};
            /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
            /// # std::fs::create_dir(&dir)?;
            ///
            /// fs::write(dir.join("page"), "hello")?;
            /// let (near, far) = UnixStream::pair()?;
            /// near.send_file(&fs::File::open(dir.join("page"))?, 1, usize::MAX)?;
            /// near.shutdown(Shutdown::Write)?;
            /// assert_eq!(std::io::read_to_string(far)?, "ello");
            /// # std::fs::remove_dir_all(dir)?;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            #[track_caller]
            pub fn send_file(&self, file: &impl std::os::fd::AsFd, offset: u64, count: usize) -> io::Result<usize> {
                block_on_write(Some(&self.0.source.target), self.send_file_async(file, offset, count))
            }

            /// The future of [`send_file`](Self::send_file).
            pub async fn send_file_async(&self, file: &impl std::os::fd::AsFd, offset: u64, count: usize) -> io::Result<usize> {
                let (socket, file) = (std::os::fd::AsFd::as_fd(self), file.as_fd());
                self.0.call(Direction::Write, |_| super::stream::send_file(socket, file, offset, count)).await
            }

            /// Ends reading, writing or both, and wakes the jobs that wait for that.
            /// [`send_file`](Self::send_file) has an example.
            pub fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
                self.0.std.shutdown(how).inspect(|()| self.0.source.rouse())
            }

            timeouts!();
        }

        stream!(@traits $name);
        stream!(@traits &$name);
    };
    (@traits $stream:ty) => {
        const _: () = {
            use std::io::{IoSlice, IoSliceMut};
            use std::pin::Pin;
            use std::task::{Context, Poll};

            impl io::Read for $stream {
                #[track_caller]
                fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                    block_on_io(self.0.transfer(buf))
                }

                #[track_caller]
                fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                    block_on_io(self.0.transfer(bufs))
                }

                crate::io::read_loops!();
            }

            impl io::Write for $stream {
                #[track_caller]
                fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                    self.0.write_blocking(&[IoSlice::new(buf)], false)
                }

                #[track_caller]
                fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
                    self.0.write_blocking(bufs, true)
                }

                fn flush(&mut self) -> io::Result<()> {
                    Ok(())
                }

                crate::io::write_loops!();
            }

            impl futures::io::AsyncRead for $stream {
                fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
                    self.0.poll_transfer(cx, buf)
                }

                fn poll_read_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &mut [IoSliceMut<'_>]) -> Poll<io::Result<usize>> {
                    self.0.poll_transfer(cx, bufs)
                }
            }

            impl futures::io::AsyncWrite for $stream {
                fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                    self.0.poll_transfer(cx, buf)
                }

                fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                    self.0.poll_transfer(cx, bufs)
                }

                fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                    Poll::Ready(Ok(()))
                }

                fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                    // A connection that has been reset is closed already.
                    Poll::Ready(match self.shutdown(std::net::Shutdown::Write) {
                        Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
                        result => result,
                    })
                }
            }
        };
    };
}

pub(super) use stream;
