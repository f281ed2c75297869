//! The parent's end of each of a child's pipes is a [`File`], which sets no flag, so it can be
//! handed
//! to another child as it is.

#![forbid(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::process::{self, Stdio};
use std::task::{Context, Poll};

use futures::io::{AsyncRead, AsyncWrite};

use crate::fs::File;
use crate::io::{read_loops, tokio_read, tokio_write, write_loops};

macro_rules! pipe {
    ($(#[$doc:meta])* $pipe:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $pipe(File);

        impl From<process::$pipe> for $pipe {
            fn from(pipe: process::$pipe) -> $pipe {
                $pipe(OwnedFd::from(pipe).into())
            }
        }

        impl From<$pipe> for OwnedFd {
            fn from(pipe: $pipe) -> OwnedFd {
                pipe.0.into()
            }
        }

        impl From<$pipe> for Stdio {
            fn from(pipe: $pipe) -> Stdio {
                OwnedFd::from(pipe).into()
            }
        }

        impl AsFd for $pipe {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }

        impl IntoRawFd for $pipe {
            fn into_raw_fd(self) -> RawFd {
                self.0.into_raw_fd()
            }
        }

        impl AsRawFd for $pipe {
            fn as_raw_fd(&self) -> RawFd {
                self.0.as_raw_fd()
            }
        }
    };
}

pipe! {
    /// A child's standard input. Dropping it gives the child an end of file.
    ChildStdin
}
pipe! {
    /// A child's standard output. It can be another child's input.
    ///
    /// ```
    /// use fiber_bridge::process::{Command, Stdio};
    ///
    /// let echo = Command::new("echo").arg("hi").stdout(Stdio::piped()).spawn()?;
    /// let upper = Command::new("tr").args(["a-z", "A-Z"]).stdin(echo.stdout.unwrap()).output()?;
    /// assert_eq!(upper.stdout, b"HI\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ChildStdout
}
pipe! {
    /// A child's standard error.
    ChildStderr
}

macro_rules! readers {
    ($($pipe:ty),*) => {$(
        impl $pipe {
            /// The future of [`Read::read`].
            pub async fn read_async(&self, buf: &mut [u8]) -> io::Result<usize> {
                self.0.read_async(buf).await
            }
        }

        impl Read for $pipe {
            #[track_caller]
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                Read::read(&mut self.0, buf)
            }

            #[track_caller]
            fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                Read::read_vectored(&mut self.0, bufs)
            }

            read_loops!();
        }

        impl AsyncRead for $pipe {
            fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.0).poll_read(cx, buf)
            }
        }
    )*};
}

readers!(ChildStdout, ChildStderr);
tokio_read!(ChildStdout, ChildStderr);

impl ChildStdin {
    /// The future of [`Write::write`]. The pipe takes only what it has room for.
    pub async fn write_async(&self, buf: &[u8]) -> io::Result<usize> {
        self.0.write_async(buf).await
    }
}

macro_rules! writers {
    ($($pipe:ty),*) => {$(
        impl Write for $pipe {
            #[track_caller]
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                Write::write(&mut &self.0, buf)
            }

            #[track_caller]
            fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
                Write::write_vectored(&mut &self.0, bufs)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }

            write_loops!();
        }

        impl AsyncWrite for $pipe {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                Pin::new(&mut &self.0).poll_write(cx, buf)
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                Pin::new(&mut &self.0).poll_write_vectored(cx, bufs)
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }
        }
    )*};
}

writers!(ChildStdin, &ChildStdin);
tokio_write!(ChildStdin, &ChildStdin; vectored: true);
