//! hyper needs an executor, a timer and I/O from a runtime. With these it serves and fetches
//! HTTP/1 and HTTP/2 with no tokio runtime, and a service may make blocking calls.
//!
//! `examples/hyper_server.rs` is a whole server.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::io::{AsyncRead, AsyncWrite};
use hyper::rt::{self, ReadBufCursor};

use crate::{task, time};

/// The room that one read is offered. It has to be zeroed first.
const LARGEST_READ: usize = 64 << 10;

/// Starts hyper's futures as tasks of the current runtime.
///
/// ```
/// use fiber_bridge::{BlockingGet, Promise};
/// use hyper::rt::Executor;
///
/// let (promise, future) = Promise::pair();
/// fiber_bridge::hyper::Executor.execute(async { promise.set_value(7) });
/// assert_eq!(future.blocking_get(), Ok(7));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Executor;

impl<F: Future<Output: Send + 'static> + Send + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        task::spawn(future);
    }
}

/// Gives hyper the current runtime's timers and clock.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{fiber, hyper::Timer, test};
/// use hyper::rt::Timer as _;
///
/// test::run_paused(|| {
///     let start = Timer.now();
///     fiber::block_on(Timer.sleep(Duration::from_secs(3600)));
///     assert!(Timer.now() - start >= Duration::from_secs(3600));
/// });
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Timer;

impl rt::Sleep for time::Sleep {}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(time::sleep(duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(time::sleep_until(deadline))
    }

    fn now(&self) -> Instant {
        time::now()
    }
}

/// Gives hyper's I/O traits to a stream that has those of [`futures::io`], as ours do.
///
/// ```
/// use std::{future::poll_fn, pin::Pin};
/// use fiber_bridge::{fiber, hyper::Io};
/// use hyper::rt::Write;
///
/// let mut io = Io::new(Vec::new());
/// fiber::block_on(poll_fn(|cx| Pin::new(&mut io).poll_write(cx, b"GET /")))?;
/// assert_eq!(io.get_ref().len(), 5);
/// assert_eq!(io.into_inner(), b"GET /");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Io<T>(T);

impl<T> Io<T> {
    /// Takes over a stream. [`Io`] has an example.
    pub fn new(stream: T) -> Io<T> {
        Io(stream)
    }

    /// The stream. [`Io`] has an example.
    pub fn get_ref(&self) -> &T {
        &self.0
    }

    /// Gives the stream back. [`Io`] has an example.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T: AsyncRead + Unpin> rt::Read for Io<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining().min(LARGEST_READ);
        let count = ready!(Pin::new(&mut self.0).poll_read(cx, buf.initialize_unfilled_to(room)))?;
        assert!(count <= room, "a stream has read more than there was room for");
        // SAFETY: that many bytes have been initialised.
        unsafe { buf.advance(count) };
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> rt::Write for Io<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, bufs)
    }

    // Our streams are. One that is not writes the first buffer, which is still right.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}
