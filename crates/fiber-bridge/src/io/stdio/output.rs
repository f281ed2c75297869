//! Standard output and standard error are written with no buffer.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use futures::io::AsyncWrite;

use super::wait::{Wait, descriptor_traits, stream_of};
use crate::io::{WriteTarget, block_on_write, tokio_write};
use crate::sync::Mutex;
use crate::sys::descriptor::Standard;

/// What the blocking writers of one descriptor share.
#[derive(Default)]
struct Writers {
    /// Keeps each call's bytes together. A future does not take it, since it might hold it unpolled.
    lock: Mutex<()>,
    target: WriteTarget,
}

fn try_write(which: Standard, buf: &[u8]) -> io::Result<usize> {
    let file = which.file();
    match stream_of(&file).filter(|_| !buf.is_empty()) {
        Some(stream) => stream.try_write(&file, &[IoSlice::new(buf)]),
        None => (&*file).write(buf),
    }
}

async fn write(which: Standard, buf: &[u8]) -> io::Result<usize> {
    let mut wait = Wait::default();
    poll_fn(|cx| wait.poll_call(which, cx, || try_write(which, buf))).await
}

async fn write_all(which: Standard, mut buf: &[u8]) -> io::Result<()> {
    while !buf.is_empty() {
        match write(which, buf).await? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => buf = &buf[count..],
        }
    }
    Ok(())
}

/// Waits for a write, with no other blocking write to that descriptor coming between.
#[track_caller]
fn alone<T>(which: Standard, write: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    static WRITERS: LazyLock<[Writers; 2]> = LazyLock::new(Default::default);
    let writers = &WRITERS[usize::from(matches!(which, Standard::Error))];
    block_on_write(Some(&writers.target), async {
        let _alone = writers.lock.lock_async().await;
        write.await
    })
}

macro_rules! output {
    ($function:ident, $handle:ident, $which:expr, $name:literal) => {
        #[doc = concat!("Returns a handle to the process's standard ", $name, ".")]
        ///
        /// ```
        /// use std::io::Write;
        ///
        #[doc = concat!("let mut output = fiber_bridge::io::", stringify!($function), "();")]
        /// assert_eq!(output.write(b"a slow reader holds no thread\n")?, 30);
        /// # Ok::<(), std::io::Error>(())
        /// ```
        pub fn $function() -> $handle {
            $handle(Wait::default())
        }

        #[doc = concat!("The process's standard ", $name, ". [`", stringify!($function), "`] returns it, and has an example.")]
        ///
        /// Nothing is buffered, so bytes that a write has reported are with the kernel. No other
        /// blocking write through this type comes in the middle of a `write_all` or a `write!`. It
        /// never sets `O_NONBLOCK`.
        ///
        /// # Cancel safety
        ///
        /// A `write` that is interrupted or dropped has moved no bytes. A `write_all` may have.
        pub struct $handle(Wait);

        impl $handle {
            /// The future of [`Write::write`].
            pub async fn write_async(&self, buf: &[u8]) -> io::Result<usize> {
                write($which, buf).await
            }

            /// The future of [`Write::write_all`]. Others may write while it waits for room.
            pub async fn write_all_async(&self, buf: &[u8]) -> io::Result<()> {
                write_all($which, buf).await
            }
        }

        impl AsyncWrite for $handle {
            fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                self.0.poll_call($which, cx, || try_write($which, buf))
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }
        }

        output!(@write $handle, $which);
        output!(@write &$handle, $which);
        tokio_write!($handle; vectored: false);
        descriptor_traits!($handle, $which);
    };
    (@write $handle:ty, $which:expr) => {
        impl Write for $handle {
            #[track_caller]
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                alone($which, write($which, buf))
            }

            #[track_caller]
            fn write_all(&mut self, buf: &[u8]) -> io::Result<()> {
                alone($which, write_all($which, buf))
            }

            #[track_caller]
            fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
                self.write_all(fmt::format(text).as_bytes())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    };
}

output!(stdout, Stdout, Standard::Output, "output");
output!(stderr, Stderr, Standard::Error, "error");
