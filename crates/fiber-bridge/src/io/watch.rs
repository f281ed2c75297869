//! These calls wait for readiness itself, on one descriptor or several.

#![forbid(unsafe_code)]

use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures::future::select_all;
use futures::{FutureExt, TryFutureExt};
use socket2::{Domain, SockRef};

use super::Operation;
use crate::context::{Cancelled, block_on_io, budget};
use crate::driver::{Direction, Source};
use crate::sys;
use crate::time::{self, Elapsed};

/// The waits on one descriptor, which can be cancelled together.
pub(super) struct Waits {
    pub(super) source: Source,
    cancels: AtomicU64,
}

/// How many cancellations there had been when a wait began.
#[derive(Clone, Copy)]
pub(super) struct Began(u64);

impl Waits {
    pub(super) fn new(fd: BorrowedFd<'_>) -> Waits {
        let source = match SockRef::from(&fd).local_addr().map(|address| address.domain()) {
            Ok(Domain::UNIX) => Source::for_unix_socket(fd.as_raw_fd()),
            _ => Source::new(fd.as_raw_fd()),
        };
        Waits { source, cancels: AtomicU64::new(0) }
    }

    pub(super) fn begin(&self) -> Began {
        Began(self.cancels.load(Relaxed))
    }

    pub(super) fn cancel(&self) {
        self.cancels.fetch_add(1, Relaxed);
        self.source.rouse();
    }

    pub(super) fn watch<'a>(&'a self, fd: BorrowedFd<'a>, direction: Direction) -> Watch<'a> {
        Watch { waits: self, fd, direction }
    }

    /// An [`Operation`] that gives up waiting once it has been cancelled.
    pub(super) fn call<R>(
        &self,
        began: Began,
        direction: Direction,
        limit: Option<Duration>,
        mut call: impl FnMut() -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> + Unpin {
        let mut operation = Operation::new(&self.source, direction, limit, move |_| call());
        poll_fn(move |cx| match operation.poll_unpin(cx) {
            // The waker was left under the lock that `rouse` takes, so one of them sees the other.
            Poll::Pending if self.cancels.load(Relaxed) != began.0 => {
                Poll::Ready(Err(Cancelled.into()))
            }
            poll => poll,
        })
    }
}

/// One direction of an [`Async`](super::Async), for [`wait_any`].
/// [`wait_any_timeout()`] has an example.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    waits: &'a Waits,
    fd: BorrowedFd<'a>,
    direction: Direction,
}

impl Watch<'_> {
    pub(super) fn ready(
        self,
        limit: Option<Duration>,
    ) -> impl Future<Output = io::Result<()>> + Unpin {
        self.ready_since(self.waits.begin(), limit)
    }

    /// Asks the kernel each time, because the owner's reads and writes are not seen here.
    pub(super) fn ready_since(
        self,
        began: Began,
        limit: Option<Duration>,
    ) -> impl Future<Output = io::Result<()>> + Unpin {
        let ask = move || match sys::descriptor::events(self.fd, self.events())? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        self.waits.call(began, self.direction, limit, ask).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Elapsed.into(),
            _ => error,
        })
    }

    fn events(&self) -> i16 {
        self.direction.poll_events()
    }
}

impl fmt::Debug for Watch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.fd).field(&self.direction).finish()
    }
}

/// Waits until at least one of `watches` is ready, and returns the indices of all that are.
///
/// ```
/// use std::io::Write;
/// use fiber_bridge::io::{self, Async};
///
/// let ((quiet, _open), (busy, mut writer)) = (std::io::pipe()?, std::io::pipe()?);
/// let (quiet, busy) = (Async::new(quiet)?, Async::new(busy)?);
/// writer.write_all(b"!")?;
/// assert_eq!(io::wait_any(&[quiet.watch_readable(), busy.watch_readable()])?, [1]);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// `ECANCELED` if the job or one of the descriptors is cancelled, and `InvalidInput` if there is
/// nothing to wait for.
#[track_caller]
pub fn wait_any(watches: &[Watch<'_>]) -> io::Result<Vec<usize>> {
    block_on_io(wait_any_async(watches))
}

/// The future of [`wait_any`].
pub async fn wait_any_async(watches: &[Watch<'_>]) -> io::Result<Vec<usize>> {
    if watches.is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "there is no descriptor to wait for"));
    }
    let began: Vec<_> = watches.iter().map(|watch| watch.waits.begin()).collect();
    loop {
        let ready = ready_now(watches)?;
        if !ready.is_empty() {
            budget::consume().await;
            return Ok(ready);
        }
        let waits = (0..watches.len()).map(|index| watches[index].ready_since(began[index], None));
        select_all(waits).await.0?;
    }
}

/// [`wait_any`] that gives `TimedOut` after `timeout`. With zero it only looks.
///
/// ```
/// use fiber_bridge::io::{self, Async, Watch};
///
/// let (reader, writer) = std::io::pipe()?;
/// let (reader, writer) = (Async::new(reader)?, Async::new(writer)?);
/// let watches: [Watch; 2] = [reader.watch_readable(), writer.watch_writable()];
/// assert_eq!(io::wait_any_timeout(&watches, std::time::Duration::ZERO)?, [1]);
/// # Ok::<(), std::io::Error>(())
/// ```
#[track_caller]
pub fn wait_any_timeout(watches: &[Watch<'_>], timeout: Duration) -> io::Result<Vec<usize>> {
    block_on_io(wait_any_timeout_async(watches, timeout))
}

/// The future of [`wait_any_timeout`].
pub async fn wait_any_timeout_async(
    watches: &[Watch<'_>],
    timeout: Duration,
) -> io::Result<Vec<usize>> {
    time::timeout(timeout, wait_any_async(watches)).await?
}

fn ready_now(watches: &[Watch<'_>]) -> io::Result<Vec<usize>> {
    let ready = sys::descriptor::which_are_ready(watches.iter().map(|it| (it.fd, it.events())))?;
    Ok(ready.enumerate().filter_map(|(index, is_ready)| is_ready.then_some(index)).collect())
}
