//! A call that has found that it must wait.

use std::future::poll_fn;
use std::io;
use std::os::fd::BorrowedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fiber_bridge::io::{PollFd, poll_async};
use fiber_bridge::time::{self, Sleep};
use fiber_bridge::{fiber, interpose, task};

use crate::descriptor::{Fd, Kind};
use crate::epolls::EpollWait;
use crate::hook::{fail, is};
use crate::lease::Lease;

/// Wake-ups in a row that may bring nothing before a call pauses between its tries. Some
/// conditions have no event: room in a Unix socket's backlog, or more data behind a peek.
const FRUITLESS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(2);

/// The waits of one call.
pub(crate) struct Blocked {
    leases: Vec<Lease>,
    /// What the reactor watches, and the epoll instances, which it cannot.
    fds: Vec<PollFd<'static>>,
    epolls: Vec<Fd>,
    deadline: Option<Instant>,
    /// There is no socket among the descriptors.
    shielded: bool,
    fruitless: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Woken {
    /// The call should be tried again.
    Retry,
    TimedOut,
    /// The number of one of the descriptors is free, or stands for another file.
    Closed,
}

impl Blocked {
    /// Prepares to wait for some events on each of some descriptors. Negative ones are left out.
    pub(crate) fn on(fds: impl IntoIterator<Item = (Fd, i16)>) -> Blocked {
        Blocked::on_known(fds, Fd::kind)
    }

    /// [`on`](Self::on) for a caller that knows what they are.
    pub(crate) fn on_known(
        watched: impl IntoIterator<Item = (Fd, i16)>,
        kind_of: impl Fn(Fd) -> Kind,
    ) -> Blocked {
        let (mut leases, mut fds, mut epolls, mut shielded) = (vec![], vec![], vec![], true);
        for (fd, events) in watched.into_iter().filter(|(fd, _)| fd.0 >= 0) {
            leases.push(Lease::take(fd.0));
            let kind = kind_of(fd);
            shielded &= kind != Kind::Socket;
            if kind != Kind::Event || !fd.is_epoll() {
                // SAFETY: the number is only given to epoll, and the lease tells when it is closed.
                fds.push(PollFd::new(unsafe { BorrowedFd::borrow_raw(fd.0) }, events));
            } else if events & (libc::POLLIN | libc::POLLRDNORM) != 0 {
                epolls.push(fd);
            }
        }
        Blocked { leases, fds, epolls, deadline: None, shielded, fruitless: 0 }
    }

    /// Limits all the waits from now on together.
    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.and_then(|timeout| time::now().checked_add(timeout));
    }

    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(time::now()))
    }

    pub(crate) fn leases(&self) -> &[Lease] {
        &self.leases
    }

    pub(crate) fn note_progress(&mut self) {
        self.fruitless = 0;
    }

    /// Suspends the fiber until the call is worth trying again, or for at most `recheck`.
    ///
    /// Only a wait that includes a socket is interrupted: libraries expect a connection to fail,
    /// but std panics if a sleep or a child's pipe does.
    pub(crate) fn wait(&mut self, recheck: Option<Duration>) -> io::Result<Woken> {
        if self.time_left() == Some(Duration::ZERO) {
            return Ok(Woken::TimedOut);
        }
        self.fruitless = self.fruitless.wrapping_add(1);
        // Only every other wait, so that a descriptor that has calmed down is watched again.
        let pause = self.fruitless > FRUITLESS && self.fruitless.is_multiple_of(2);
        let event = match pause {
            true => self.event(&[], &[], Some(PAUSE)),
            false => self.event(&self.fds, &self.epolls, recheck),
        };
        // Shielded, so that a timeout that cannot interrupt the call does not report that it has.
        if self.shielded {
            return fiber::shield(|| fiber::block_on(event));
        }
        fiber::try_block_on(event).unwrap_or_else(|cancelled| {
            self.sever();
            Err(cancelled.into())
        })
    }

    async fn event(
        &self,
        fds: &[PollFd<'_>],
        epolls: &[Fd],
        recheck: Option<Duration>,
    ) -> io::Result<Woken> {
        let begin = |cx: &mut Context<'_>| {
            Poll::Ready(epolls.iter().map(|fd| EpollWait::begin(fd.0, cx.waker())).collect())
        };
        let epolls: io::Result<Vec<_>> = poll_fn(begin).await;
        // With no thread to watch them, they are tried again and again.
        let (epolls, recheck) = epolls.map_or((Vec::new(), Some(PAUSE)), |waits| (waits, recheck));
        let mut readiness = pin!(poll_async(fds));
        let mut timeout = self.deadline.map(time::sleep_until);
        let mut recheck = recheck.map(time::sleep);
        let is_due = |sleep: &mut Option<Sleep>, cx: &mut Context<'_>| {
            sleep.as_mut().is_some_and(|sleep| Pin::new(sleep).poll(cx).is_ready())
        };
        poll_fn(|cx| {
            if self.leases.iter().any(|lease| lease.watch(cx.waker())) {
                return Poll::Ready(Ok(Woken::Closed));
            }
            Poll::Ready(match readiness.as_mut().poll(cx) {
                Poll::Ready(Err(error)) if is(&error, libc::EBADF) => Ok(Woken::Closed),
                Poll::Ready(result) => result.map(|()| Woken::Retry),
                Poll::Pending if epolls.iter().any(EpollWait::has_ended) => Ok(Woken::Retry),
                Poll::Pending if is_due(&mut recheck, cx) => Ok(Woken::Retry),
                Poll::Pending if is_due(&mut timeout, cx) => Ok(Woken::TimedOut),
                Poll::Pending => return Poll::Pending,
            })
        })
        .await
    }

    /// Ends the connections that an interrupted wait was for.
    fn sever(&self) {
        let ask = |lease: &Lease, question: fn(Fd) -> bool| {
            lease.hold(|| Ok(question(Fd(lease.fd())))).unwrap_or(false)
        };
        let (pairs, others): (Vec<_>, Vec<_>) = (self.leases.iter())
            .filter(|lease| ask(lease, |fd| fd.kind() == Kind::Socket))
            .partition(|lease| ask(lease, Fd::is_unnamed_pair));
        // A pair beside another socket is how a library wakes itself, and libcurl spins without it.
        let connections = if others.is_empty() { pairs } else { others };
        for lease in &connections {
            let _closed = lease.hold(|| {
                Fd(lease.fd()).sever();
                Ok(())
            });
        }
    }
}

/// Lets other jobs run if this one has made many calls without a wait, and `may_wait` agrees.
/// That counts as a wait on `fds`, so a cancellation reaches a socket that is always ready too.
#[inline]
pub(crate) fn share_worker<I: IntoIterator<Item = (Fd, i16)>>(
    fds: impl FnOnce() -> I,
    may_wait: impl FnOnce() -> bool,
) -> io::Result<()> {
    if interpose::spend_budget() || !may_wait() {
        return Ok(());
    }
    let blocked = Blocked::on(fds());
    if blocked.shielded {
        fiber::shield(fiber::yield_now);
    } else if let Err(cancelled) = fiber::try_block_on(task::yield_now()) {
        blocked.sever();
        return Err(cancelled.into());
    }
    if blocked.leases.iter().any(Lease::is_revoked) { fail(libc::EBADF) } else { Ok(()) }
}
