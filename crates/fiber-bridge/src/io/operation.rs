//! A non-blocking system call, made again until it has an answer.

#![forbid(unsafe_code)]

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::context::{self, WaitReason, budget};
use crate::driver::{Direction, Seen, Source, Ticket};
use crate::runtime::current;
use crate::time::{self, Sleep};

/// Makes `call` whenever the descriptor may be ready, until it gives anything but `WouldBlock`.
#[inline]
pub(crate) fn poll_call<T>(
    source: &Source,
    direction: Direction,
    cx: &mut Context<'_>,
    mut ticket: Option<&mut Ticket>,
    mut call: impl FnMut(Seen) -> io::Result<T>,
) -> Poll<io::Result<T>> {
    loop {
        let seen = source.check(direction);
        if seen.may_be_ready() {
            ready!(budget::spend(cx));
            match call(seen) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    source.clear(direction, seen)
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => return Poll::Ready(result),
            }
        }
        let here = current::own_reactor();
        if source.wait(direction, cx.waker(), ticket.as_deref_mut(), here, current::reactor)? {
            context::note(match direction {
                Direction::Read => WaitReason::Readable,
                Direction::Write => WaitReason::Writable,
            });
            return Poll::Pending;
        }
    }
}

/// [`poll_call`] as a future, which takes its waker back when it is dropped.
///
/// When its limit has passed it makes the call once more, so that what has arrived by then wins
/// and a timeout is the kernel's own `EAGAIN`.
pub(crate) struct Operation<'a, F> {
    source: &'a Source,
    direction: Direction,
    ticket: Ticket,
    limit: Option<Duration>,
    /// Started at the first wait, so that a call which succeeds at once reads no clock.
    timer: Option<Sleep>,
    call: F,
}

impl<'a, T, F: FnMut(Seen) -> io::Result<T>> Operation<'a, F> {
    #[inline]
    pub(crate) fn new(
        source: &'a Source,
        direction: Direction,
        limit: Option<Duration>,
        call: F,
    ) -> Self {
        Operation { source, direction, ticket: Ticket::default(), limit, timer: None, call }
    }
}

impl<F> Unpin for Operation<'_, F> {}

impl<T, F: FnMut(Seen) -> io::Result<T>> Future for Operation<'_, F> {
    type Output = io::Result<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let Operation { source, direction, ticket, limit, timer, call } = self.get_mut();
        if *limit == Some(Duration::ZERO) {
            ready!(budget::spend(cx));
        } else {
            let poll = poll_call(source, *direction, cx, Some(ticket), &mut *call);
            let (Poll::Pending, Some(limit)) = (&poll, *limit) else { return poll };
            ready!(timer.get_or_insert_with(|| time::sleep(limit)).poll_limit(cx));
        }
        Poll::Ready(call(source.check(*direction)))
    }
}

impl<F> Drop for Operation<'_, F> {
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

    std::future::poll_fn(budget::spend).await;
    let mut pause = Duration::from_micros(250);
    loop {
        match call() {
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && limit != Some(Duration::ZERO) => {}
            result => return result,
        }
        time::sleep(limit.map_or(pause, |left| left.min(pause))).await;
        limit = limit.map(|left| left.saturating_sub(pause));
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
