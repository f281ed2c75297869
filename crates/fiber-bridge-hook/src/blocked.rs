//! A call that has found that it must wait, and what an interruption does to it.

use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::BorrowedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{io, thread};

use fiber_bridge::io::{PollFd, block_on_write, poll_async};
use fiber_bridge::time::{self, Sleep};
use fiber_bridge::{fiber, interpose, task};
use futures::FutureExt;

use crate::descriptor::{Direction, Fd, Kind};
use crate::epolls::EpollWait;
use crate::hook::{fail, is};
use crate::lease::Lease;
use crate::thread::interrupt::{Heed, defer_handlers, interruptible};

/// Wake-ups in a row that may bring nothing before a call pauses between its tries. Some
/// conditions have no event: room in a Unix socket's backlog, or more data behind a peek.
const FRUITLESS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(2);

/// The waits of one call.
pub(crate) struct Blocked {
    leases: Vec<Lease>,
    /// What the reactor's epoll watches, and the program's own epoll instances, which that cannot.
    fds: Vec<PollFd<'static>>,
    epolls: Vec<Fd>,
    deadline: Option<Instant>,
    awaited: Awaited,
    /// Whether it gets the grace that writes have after an interruption.
    writes: bool,
    /// What a signal to a virtual thread does to it.
    heed: Heed,
    fruitless: u32,
    has_file: bool,
}

/// What a wait is for, in the order of how well callers bear its failure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    /// It is a sleep, which is never interrupted.
    Nothing,
    /// A pipe, a child or an event. std and tokio panic if some of these fail.
    Local,
    /// Every library expects a connection to fail.
    Socket,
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
    fn on_known(
        watched: impl IntoIterator<Item = (Fd, i16)>,
        kind_of: impl Fn(Fd) -> Kind,
    ) -> Blocked {
        let (mut leases, mut fds, mut epolls, mut awaited) =
            (vec![], vec![], vec![], Awaited::Nothing);
        let mut has_file = false;
        defer_handlers();
        for (fd, events) in watched.into_iter().filter(|(fd, _)| fd.0 >= 0) {
            leases.push(Lease::take(fd.0));
            let kind = kind_of(fd);
            has_file |= kind == Kind::Other && fd.is_kernels_file();
            awaited =
                awaited.max(if kind == Kind::Socket { Awaited::Socket } else { Awaited::Local });
            if kind != Kind::Event || !fd.is_epoll() {
                // SAFETY: the number is only given to epoll, and the lease tells when it is closed.
                fds.push(PollFd::new(unsafe { BorrowedFd::borrow_raw(fd.0) }, events));
            } else if events & (libc::POLLIN | libc::POLLRDNORM) != 0 {
                epolls.push(fd);
            }
        }
        Blocked {
            leases,
            fds,
            epolls,
            deadline: None,
            awaited,
            writes: false,
            heed: Heed::Signals,
            fruitless: 0,
            has_file,
        }
    }

    /// Prepares to wait for an epoll instance.
    pub(crate) fn on_epoll(fd: Fd) -> Blocked {
        let (blocked, leases) = (Blocked::on([]), vec![Lease::take(fd.0)]);
        Blocked { leases, epolls: vec![fd], awaited: Awaited::Local, ..blocked }
    }

    /// Prepares to wait for a child, which may have no descriptor.
    pub(crate) fn on_child(pidfd: Option<Fd>) -> Blocked {
        Blocked {
            awaited: Awaited::Local,
            heed: Heed::SignalsOrRestart,
            ..Blocked::on(pidfd.map(|fd| (fd, libc::POLLIN)))
        }
    }

    /// Prepares to wait for one descriptor.
    pub(crate) fn on_one(fd: Fd, kind: Kind, direction: Direction) -> Blocked {
        let blocked = Blocked::on_known([(fd, direction.event())], |_| kind);
        let writes = direction == Direction::Out;
        // That is a wake-up for somebody else.
        let awaited =
            if writes && kind == Kind::Event { Awaited::Nothing } else { blocked.awaited };
        Blocked { awaited, writes, heed: Heed::SignalsOrRestart, ..blocked }
    }

    /// Limits all the waits from now on together.
    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.and_then(|timeout| time::now().checked_add(timeout));
    }

    /// Notes that the call has done some of its work, and so cannot be made again after a signal.
    pub(crate) fn forbid_restart(&mut self) {
        self.heed = Heed::Signals;
    }

    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(time::now()))
    }

    /// Whether one of the descriptors is a file of the kernel's. Those report each event to whoever looks
    /// first, so only the real call may wait for them.
    pub(crate) fn has_file(&self) -> bool {
        self.has_file
    }

    pub(crate) fn leases(&self) -> &[Lease] {
        &self.leases
    }

    pub(crate) fn note_progress(&mut self) {
        self.fruitless = 0;
    }

    /// Suspends the fiber until the call is worth trying again, or for at most `recheck`.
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
        let heed = self.deadline.map_or(self.heed, |_| Heed::Signals);
        self.block_on(interruptible(heed, event).map(|woken| woken.unwrap_or(fail(libc::EINTR))))
    }

    /// An interruption is `ECANCELED`.
    fn block_on<T>(&self, future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let panic_aborts = cfg!(panic = "abort") || thread::panicking();
        // Shielded, so that a timeout that cannot interrupt the call does not report that it has.
        if self.awaited == Awaited::Nothing || self.awaited == Awaited::Local && panic_aborts {
            return fiber::shield(|| fiber::block_on(future));
        }
        let result = match self.writes {
            true => block_on_write(None, future),
            false => fiber::try_block_on(future).unwrap_or_else(|cancelled| Err(cancelled.into())),
        };
        if result.as_ref().is_err_and(|error| is(error, libc::ECANCELED)) {
            match self.awaited {
                Awaited::Socket => self.sever(),
                _ => interpose::note_failed_call(),
            }
        }
        result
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
/// That counts as one of the call's waits, so a cancellation reaches what is always ready too.
#[inline]
pub(crate) fn share_worker(
    prepare: impl FnOnce() -> Blocked,
    may_wait: impl FnOnce() -> bool,
) -> io::Result<()> {
    if interpose::spend_budget() || skips_question() {
        return Ok(());
    }
    if !may_wait() {
        skip_questions();
        return Ok(());
    }
    yield_as(prepare())
}

#[cold]
fn yield_as(blocked: Blocked) -> io::Result<()> {
    blocked.block_on(task::yield_now().map(Ok))?;
    if blocked.leases.iter().any(Lease::is_revoked) { fail(libc::EBADF) } else { Ok(()) }
}

// The calls that are still to go by before `may_wait` is asked again, which costs a system call. It
// is reached through functions that are never inlined, as a job may come back from a wait to another.
thread_local!(static UNASKED: Cell<u8> = const { Cell::new(0) });

#[inline(never)]
fn skip_questions() {
    // One call in a prime number is asked about, so as not to fall in step with a loop.
    UNASKED.set(60);
}

#[inline(never)]
fn skips_question() -> bool {
    UNASKED.replace(UNASKED.get().saturating_sub(1)) > 0
}

/// Yields before a call on `fd`, if another job is ready, and says whether one was. Nothing
/// interrupts that.
pub(crate) fn let_others_run(fd: Fd) -> io::Result<bool> {
    if !interpose::others_are_ready() {
        return Ok(false);
    }
    let lease = Lease::take(fd.0);
    fiber::shield(fiber::yield_now);
    if lease.is_revoked() { fail(libc::EBADF) } else { Ok(true) }
}
