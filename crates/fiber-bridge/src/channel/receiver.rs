//! A `Receiver` takes messages by a blocking call, a future or a stream.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::Stream;

use super::interest::{Interest, Probe, Role};
use super::shared::{Channel, observers};
use super::{RecvError, RecvTimeoutError, TryRecvError};
use crate::context::{WaitReason, block_on, budget, shield};
use crate::sync::deadline::Deadline;
use crate::sync::fast_path::{cooperate, eagerly};
use crate::wait_list::Key;

/// The receiving end of a channel. Each message goes to one of its clones.
///
/// It is a [`Stream`] too.
///
/// ```
/// use fiber_bridge::{channel, fiber};
///
/// let (sender, receiver) = channel::bounded(0);
/// fiber::spawn(move || (1..=3).try_for_each(|n| sender.send(n)));
/// assert_eq!(receiver.recv(), Ok(1));
/// assert_eq!(receiver.iter().sum::<i32>(), 5);
/// ```
///
/// It goes to another thread only if its messages can:
///
/// ```compile_fail,E0277
/// let (_sender, receiver) = fiber_bridge::channel::unbounded::<std::rc::Rc<u8>>();
/// std::thread::spawn(move || drop(receiver));
/// ```
pub struct Receiver<T> {
    pub(super) channel: Arc<Channel<T>>,
    stream_key: Option<Key>,
}

impl<T> Receiver<T> {
    pub(super) fn new(channel: Arc<Channel<T>>) -> Self {
        Self { channel, stream_key: None }
    }

    /// Waits for a message. [`Receiver`] has an example.
    ///
    /// # Errors
    ///
    /// If the channel is empty and all senders are gone.
    #[inline]
    #[track_caller]
    pub fn recv(&self) -> Result<T, RecvError> {
        if let Some(buffer) = self.channel.buffer()
            && let Some(outcome) =
                eagerly(|| match buffer.looks_readable().then(|| buffer.poll_recv(None))? {
                    Poll::Ready(outcome) => Some(outcome),
                    Poll::Pending => None,
                })
        {
            return outcome;
        }
        block_on(self.receive(true))
    }

    /// The future of [`recv`](Self::recv).
    ///
    /// ```
    /// use fiber_bridge::channel::{self, RecvFuture};
    ///
    /// let (sender, receiver) = channel::unbounded();
    /// let next: RecvFuture<_> = receiver.recv_async();
    /// sender.send(7).unwrap();
    /// assert_eq!(futures::executor::block_on(next), Ok(7));
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It takes a message only in the poll that returns it. Dropped, it passes its wake-up on.
    #[inline]
    pub fn recv_async(&self) -> RecvFuture<'_, T> {
        self.receive(false)
    }

    /// Takes a message if there is one, or on a rendezvous channel if a sender is waiting.
    ///
    /// That sender hands the message over itself, so this waits the moment that it takes to wake.
    ///
    /// ```
    /// let (sender, receiver) = fiber_bridge::channel::unbounded::<u8>();
    /// assert!(receiver.try_recv().unwrap_err().is_empty());
    /// drop(sender);
    /// assert!(receiver.try_recv().unwrap_err().is_disconnected());
    /// ```
    ///
    /// # Errors
    ///
    /// If the channel is empty, and says whether all senders are gone.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        cooperate();
        let key = &mut self.receive(true).key;
        let mut probe = |waker: &Waker| self.channel.poll_probe(key, waker, Probe::Only, true);
        let outcome = match probe(Waker::noop()) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => shield(|| block_on(poll_fn(|cx| probe(cx.waker())))),
        };
        Ok(outcome.ok_or(TryRecvError::Empty)??)
    }

    /// [`recv`](Self::recv) that waits for at most `timeout`.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let (sender, receiver) = fiber_bridge::channel::unbounded();
    /// assert!(receiver.recv_timeout(Duration::from_millis(1)).unwrap_err().is_timeout());
    /// sender.send(7).unwrap();
    /// assert_eq!(receiver.recv_deadline(Instant::now()), Ok(7));
    /// ```
    ///
    /// # Errors
    ///
    /// If the time runs out, or the channel is empty and all senders are gone.
    #[track_caller]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        block_on(self.recv_by(Deadline::after(timeout), true))
    }

    /// The future of [`recv_timeout`](Self::recv_timeout).
    pub async fn recv_timeout_async(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_by(Deadline::after(timeout), false).await
    }

    /// [`recv`](Self::recv) that waits until `deadline`.
    /// [`recv_timeout`](Self::recv_timeout) has an example.
    ///
    /// # Errors
    ///
    /// If the time runs out, or the channel is empty and all senders are gone.
    #[track_caller]
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        block_on(self.recv_by(Deadline::at(deadline), true))
    }

    /// The future of [`recv_deadline`](Self::recv_deadline).
    pub async fn recv_deadline_async(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_by(Deadline::at(deadline), false).await
    }

    observers!();

    #[inline]
    fn receive(&self, blocking: bool) -> RecvFuture<'_, T> {
        RecvFuture { channel: &self.channel, key: None, blocking }
    }

    async fn recv_by(&self, deadline: Deadline, blocking: bool) -> Result<T, RecvTimeoutError> {
        let mut future = self.receive(blocking);
        if self.channel.is_rendezvous() && deadline.has_passed() {
            // Queueing and leaving again would wake a sender for nothing.
            budget::consume().await;
        } else if let Some(outcome) = deadline.limit(&mut future).await {
            return Ok(outcome?);
        }
        let key = &mut future.key;
        if let Some(message) = poll_fn(|cx| self.channel.poll_settle(key, cx.waker())).await {
            return Ok(message);
        }
        let outcome =
            poll_fn(|cx| self.channel.poll_probe(key, cx.waker(), Probe::Last, blocking)).await;
        Ok(outcome.ok_or(RecvTimeoutError::Timeout)??)
    }
}

#[inline]
fn poll_recv<T>(
    channel: &Channel<T>,
    key: &mut Option<Key>,
    role: Role<'_>,
    blocking: bool,
    cx: &mut Context<'_>,
) -> Poll<Result<T, RecvError>> {
    budget::operate(cx, WaitReason::Channel, |waker| {
        channel.poll_recv(Interest { key, waker, role, blocking })
    })
}

impl<T> Stream for Receiver<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let this = self.get_mut();
        poll_recv(&this.channel, &mut this.stream_key, Role::Passive, false, cx).map(Result::ok)
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.channel.receivers.add();
        Self::new(Arc::clone(&self.channel))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.channel.withdraw_receiver(&mut self.stream_key);
        if self.channel.receivers.remove() {
            self.channel.abandon();
        }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

/// The future of [`Receiver::recv_async`]. [`Receiver::recv_async`] has an example.
#[must_use = "futures do nothing unless polled"]
pub struct RecvFuture<'a, T> {
    pub(super) channel: &'a Channel<T>,
    pub(super) key: Option<Key>,
    blocking: bool,
}

impl<T> Future for RecvFuture<'_, T> {
    type Output = Result<T, RecvError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { channel, ref mut key, blocking } = *self;
        poll_recv(channel, key, Role::Call, blocking, cx)
    }
}

impl<T> Drop for RecvFuture<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.channel.withdraw_receiver(&mut self.key);
    }
}

impl<T> fmt::Debug for RecvFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecvFuture").finish_non_exhaustive()
    }
}
