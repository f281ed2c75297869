//! An `Operation` repeats a non-blocking system call until it has an answer.

#![forbid(unsafe_code)]

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::context::{WaitReason, budget};
use crate::driver::{Direction, Seen, Source, Ticket};
use crate::runtime::current;
use crate::time::{self, Sleep};

/// Whether a call is made although the descriptor is known not to be ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// The kernel may have an answer all the same: for an empty buffer, or a datagram too large.
    Always,
    /// The call could only give `EAGAIN`.
    IfReady,
}

/// How long an [`Operation`] may wait.
pub(crate) trait Limit {
    fn forbids_waiting(&self) -> bool;

    /// It is asked only when the operation has to wait.
    fn duration(&self, direction: Direction) -> Option<Duration>;
}

impl Limit for Option<Duration> {
    #[inline]
    fn forbids_waiting(&self) -> bool {
        *self == Some(Duration::ZERO)
    }

    #[inline]
    fn duration(&self, _: Direction) -> Option<Duration> {
        *self
    }
}

/// Makes `call` whenever the descriptor may be ready, until it gives anything but `WouldBlock`.
#[inline]
pub(crate) fn poll_call<T>(
    source: &Source,
    direction: Direction,
    mut attempt: Attempt,
    cx: &mut Context<'_>,
    call: impl FnMut(Seen) -> io::Result<T>,
) -> Poll<io::Result<T>> {
    poll_with_ticket(source, direction, &mut attempt, cx, None, call)
}

#[inline]
fn poll_with_ticket<T>(
    source: &Source,
    direction: Direction,
    attempt: &mut Attempt,
    cx: &mut Context<'_>,
    mut ticket: Option<&mut Ticket>,
    mut call: impl FnMut(Seen) -> io::Result<T>,
) -> Poll<io::Result<T>> {
    let reason = match direction {
        Direction::Read => WaitReason::Readable,
        Direction::Write => WaitReason::Writable,
    };
    budget::operate(cx, reason, |waker| {
        loop {
            let seen = source.check(direction);
            if seen.may_be_ready() || *attempt == Attempt::Always {
                match call(seen) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        *attempt = Attempt::IfReady;
                        source.clear(direction, seen);
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                        // No event may come to tell the other writers.
                        source.rouse();
                        return Poll::Ready(Err(error));
                    }
                    result => return Poll::Ready(result),
                }
            }
            let here = current::own_reactor();
            if source.wait(direction, waker, ticket.as_deref_mut(), here, current::reactor)? {
                return Poll::Pending;
            }
        }
    })
}

/// [`poll_call`] as a future, which takes its waker back when it is dropped.
///
/// When its limit has passed it makes the call once more, so that what has arrived by then wins
/// and a timeout is the kernel's own `EAGAIN`.
pub(crate) struct Operation<'a, L, F> {
    source: &'a Source,
    direction: Direction,
    attempt: Attempt,
    ticket: Ticket,
    limit: L,
    /// Started at the first wait, so that a call which succeeds at once reads no clock.
    timer: Option<Sleep>,
    call: F,
}

impl<'a, T, L: Limit, F: FnMut(Seen) -> io::Result<T>> Operation<'a, L, F> {
    #[inline]
    pub(crate) fn new(source: &'a Source, direction: Direction, limit: L, call: F) -> Self {
        let (attempt, ticket) = (Attempt::Always, Ticket::default());
        Operation { source, direction, attempt, ticket, limit, timer: None, call }
    }

    /// Sets when the first call is made. The default is [`Attempt::Always`].
    #[inline]
    pub(crate) fn attempt(mut self, attempt: Attempt) -> Self {
        self.attempt = attempt;
        self
    }
}

impl<L, F> Unpin for Operation<'_, L, F> {}

impl<T, L: Limit, F: FnMut(Seen) -> io::Result<T>> Future for Operation<'_, L, F> {
    type Output = io::Result<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let Operation { source, direction, attempt, ticket, limit, timer, call } = self.get_mut();
        // A wait that has begun goes on, as in the kernel, whatever mode the socket is put in.
        if !ticket.has_waited() && limit.forbids_waiting() {
            ready!(budget::poll_consume(cx));
        } else {
            let poll = poll_with_ticket(source, *direction, attempt, cx, Some(ticket), &mut *call);
            if poll.is_ready() {
                return poll;
            }
            if timer.is_none() {
                *timer = limit.duration(*direction).map(time::sleep);
            }
            let Some(timer) = timer else { return Poll::Pending };
            ready!(timer.poll_limit(cx));
        }
        Poll::Ready(call(source.check(*direction)))
    }
}

impl<L, F> Drop for Operation<'_, L, F> {
    #[inline]
    fn drop(&mut self) {
        self.source.withdraw(self.direction, &mut self.ticket);
    }
}

/// Makes `call` until it gives anything but `WouldBlock`, or `limit` has passed. It is for what
/// the kernel sends no event for.
pub(crate) async fn retry_by_clock<T>(
    mut limit: Option<Duration>,
    mut call: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    const LONGEST_PAUSE: Duration = Duration::from_millis(32);

    budget::consume().await;
    let mut pause = Duration::from_micros(250);
    loop {
        match call() {
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && limit != Some(Duration::ZERO) => {}
            result => return result,
        }
        // A sleep would panic if there is no runtime and none can be started.
        current::reactor()?;
        time::sleep(limit.map_or(pause, |left| left.min(pause))).await;
        limit = limit.map(|left| left.saturating_sub(pause));
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
