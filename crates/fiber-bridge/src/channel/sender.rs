//! A `Sender` gives messages by a blocking call, a future or a sink.

use std::fmt;
use std::panic::UnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::Sink;

use super::interest::{Interest, Role};
use super::shared::{Channel, observers};
use super::{SendError, SendTimeoutError, TrySendError};
use crate::context::{WaitReason, block_on, budget};
use crate::sync::deadline::Deadline;
use crate::sync::fast_path::{cooperate, eagerly};
use crate::wait_list::Key;

/// The sending end of a channel. Clone it, or share it, to send from many places.
///
/// It is a [`Sink`] too, which holds one message until it is flushed. Closing the sink only
/// flushes it: a channel is disconnected by dropping its senders.
///
/// ```
/// use fiber_bridge::channel::{self, TrySendError};
///
/// let (sender, receiver) = channel::bounded(1);
/// sender.send("first").unwrap();
/// assert_eq!(sender.try_send("second"), Err(TrySendError::Full("second")));
///
/// drop(receiver);
/// assert_eq!(sender.send("third").unwrap_err().into_inner(), "third");
/// ```
///
/// It goes to another thread only if its messages can:
///
/// ```compile_fail,E0277
/// let (sender, _receiver) = fiber_bridge::channel::unbounded::<std::rc::Rc<u8>>();
/// std::thread::spawn(move || drop(sender));
/// ```
pub struct Sender<T> {
    pub(super) channel: Arc<Channel<T>>,
    /// Made by the first use as a sink. The mutex is never locked: it keeps the sender `Sync`.
    sink: Option<Box<Mutex<Outgoing<T>>>>,
}

impl<T> Sender<T> {
    pub(super) fn new(channel: Arc<Channel<T>>) -> Self {
        Self { channel, sink: None }
    }

    /// Another sender for a channel that has one.
    pub(super) fn join(channel: &Arc<Channel<T>>) -> Self {
        channel.senders.add();
        Self::new(Arc::clone(channel))
    }

    /// Waits until there is room for `message`, or on a rendezvous channel until a receiver is there.
    /// [`Sender`] has an example.
    ///
    /// # Errors
    ///
    /// Gives the message back if all receivers are gone.
    #[inline]
    #[track_caller]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let mut message = Some(message);
        if let Some(buffer) = self.channel.buffer() {
            eagerly(|| {
                let ended =
                    buffer.looks_writable() && buffer.poll_send(&mut message, None).is_ready();
                ended.then_some(())
            });
        }
        let Some(message) = message else { return Ok(()) };
        block_on(self.sending(message, true))
    }

    /// The future of [`send`](Self::send).
    ///
    /// # Cancel safety
    ///
    /// It sends only in the poll that ends it. Dropping it drops the message unsent, and
    /// [`SendFuture::cancel`] gives it back instead.
    #[inline]
    pub fn send_async(&self, message: T) -> SendFuture<'_, T> {
        self.sending(message, false)
    }

    /// Sends `message` if there is room, or on a rendezvous channel if a receiver is waiting.
    /// [`Sender`] has an example.
    ///
    /// # Errors
    ///
    /// Gives the message back if the channel is full or all receivers are gone.
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        cooperate();
        self.send_now(message)
    }

    fn send_now(&self, message: T) -> Result<(), TrySendError<T>> {
        let mut message = Some(message);
        match self.channel.poll_send(&mut message, None) {
            Poll::Ready(outcome) => Ok(outcome?),
            Poll::Pending => Err(TrySendError::Full(message.expect("it was not sent"))),
        }
    }

    /// [`send`](Self::send) that waits for at most `timeout`.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let (sender, _receiver) = fiber_bridge::channel::bounded(1);
    /// sender.send_deadline("first", Instant::now()).unwrap();
    /// let late = sender.send_timeout("second", Duration::from_millis(1));
    /// assert_eq!(late.unwrap_err().into_inner(), "second");
    /// ```
    ///
    /// # Errors
    ///
    /// Gives the message back if the time runs out or all receivers are gone.
    #[track_caller]
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        block_on(self.send_by(message, Deadline::after(timeout), true))
    }

    /// The future of [`send_timeout`](Self::send_timeout).
    pub async fn send_timeout_async(
        &self,
        message: T,
        timeout: Duration,
    ) -> Result<(), SendTimeoutError<T>> {
        self.send_by(message, Deadline::after(timeout), false).await
    }

    /// [`send`](Self::send) that waits until `deadline`.
    /// [`send_timeout`](Self::send_timeout) has an example.
    ///
    /// # Errors
    ///
    /// Gives the message back if the time runs out or all receivers are gone.
    #[track_caller]
    pub fn send_deadline(&self, message: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        block_on(self.send_by(message, Deadline::at(deadline), true))
    }

    /// The future of [`send_deadline`](Self::send_deadline).
    pub async fn send_deadline_async(
        &self,
        message: T,
        deadline: Instant,
    ) -> Result<(), SendTimeoutError<T>> {
        self.send_by(message, Deadline::at(deadline), false).await
    }

    observers!();

    #[inline]
    fn sending(&self, message: T, blocking: bool) -> SendFuture<'_, T> {
        let outgoing = Outgoing { message: Some(message), key: None, blocking };
        SendFuture { channel: &self.channel, outgoing }
    }

    async fn send_by(
        &self,
        message: T,
        deadline: Deadline,
        blocking: bool,
    ) -> Result<(), SendTimeoutError<T>> {
        let mut future = self.sending(message, blocking);
        if let Some(outcome) = deadline.limit(&mut future).await {
            return Ok(outcome?);
        }
        self.send_now(future.cancel().expect("the send has not ended")).map_err(|error| match error
        {
            TrySendError::Full(message) => SendTimeoutError::Timeout(message),
            TrySendError::Disconnected(message) => SendTimeoutError::Disconnected(message),
        })
    }

    /// The message that the sink has accepted and not yet sent.
    fn unflushed(&mut self) -> Option<(&Channel<T>, &mut Outgoing<T>)> {
        let sink = self.sink.as_mut()?.get_mut();
        let outgoing = sink.unwrap_or_else(PoisonError::into_inner);
        outgoing.is_pending().then_some((&*self.channel, outgoing))
    }
}

impl<T> Sink<T> for Sender<T> {
    type Error = SendError<T>;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.poll_flush(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, message: T) -> Result<(), Self::Error> {
        assert!(self.unflushed().is_none(), "start_send without poll_ready");
        let outgoing = Mutex::new(Outgoing { message: Some(message), key: None, blocking: false });
        match &mut self.sink {
            Some(sink) => **sink = outgoing,
            None => self.sink = Some(Box::new(outgoing)),
        }
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        match self.unflushed() {
            Some((channel, outgoing)) => outgoing.poll(channel, Role::Passive, cx),
            None => Poll::Ready(Ok(())),
        }
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.poll_flush(cx)
    }
}

impl<T> UnwindSafe for Sender<T> {}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::join(&self.channel)
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let _dropped_last =
            self.unflushed().and_then(|(channel, outgoing)| outgoing.withdraw(channel));
        if self.channel.senders.remove() {
            self.channel.disconnect();
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

/// A send in progress, which keeps its message until it ends.
struct Outgoing<T> {
    message: Option<T>,
    key: Option<Key>,
    blocking: bool,
}

impl<T> Outgoing<T> {
    fn is_pending(&self) -> bool {
        self.message.is_some()
    }

    #[inline]
    fn poll(
        &mut self,
        channel: &Channel<T>,
        role: Role<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), SendError<T>>> {
        assert!(self.is_pending(), "a send was polled after it had ended");
        let Self { ref mut message, ref mut key, blocking } = *self;
        budget::operate(cx, WaitReason::Channel, |waker| {
            channel.poll_send(message, Some(Interest { key, waker, role, blocking }))
        })
    }

    #[inline]
    fn withdraw(&mut self, channel: &Channel<T>) -> Option<T> {
        channel.withdraw_sender(&mut self.key);
        self.message.take()
    }
}

/// The future of [`Sender::send_async`]. [`cancel`](Self::cancel) has an example.
#[must_use = "futures do nothing unless polled"]
pub struct SendFuture<'a, T> {
    channel: &'a Channel<T>,
    outgoing: Outgoing<T>,
}

impl<T> SendFuture<'_, T> {
    /// Gives up, and returns the message unless it has been sent.
    ///
    /// ```
    /// use futures::FutureExt;
    ///
    /// let (sender, _receiver) = fiber_bridge::channel::bounded(0);
    /// let mut send = sender.send_async("unheard");
    /// assert!((&mut send).now_or_never().is_none());
    /// assert_eq!(send.cancel(), Some("unheard"));
    /// ```
    pub fn cancel(mut self) -> Option<T> {
        self.outgoing.withdraw(self.channel)
    }
}

/// The message is moved about, and never pinned.
impl<T> Unpin for SendFuture<'_, T> {}

impl<T> Future for SendFuture<'_, T> {
    type Output = Result<(), SendError<T>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let channel = self.channel;
        self.outgoing.poll(channel, Role::Call, cx)
    }
}

impl<T> Drop for SendFuture<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.outgoing.withdraw(self.channel);
    }
}

impl<T> fmt::Debug for SendFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendFuture").finish_non_exhaustive()
    }
}
