//! These functions make each kind of channel, and hand out its ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::shared::Channel;
use super::{Receiver, Sender};
use crate::time;

/// Creates a channel that holds at most `capacity` messages. Memory is taken as it fills.
///
/// With a capacity of zero it is a *rendezvous* channel: a send waits until it meets a receive.
///
/// ```
/// let (sender, receiver) = fiber_bridge::channel::bounded(1);
/// sender.send(1).unwrap();
/// assert!(sender.try_send(2).unwrap_err().is_full());
/// assert_eq!(receiver.recv(), Ok(1));
/// ```
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    with_capacity(Some(capacity))
}

/// Creates a channel that holds any number of messages, so that a send never waits for room.
///
/// ```
/// let (sender, receiver) = fiber_bridge::channel::unbounded();
/// (0..1000).for_each(|n| sender.send(n).unwrap());
/// assert_eq!(receiver.len(), 1000);
/// ```
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    with_capacity(None)
}

fn with_capacity<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel::new(capacity));
    (Sender::new(Arc::clone(&channel)), Receiver::new(channel))
}

/// A receiver that never gets a message and is never disconnected: an arm that is switched off.
///
/// ```
/// use fiber_bridge::channel::{self, TryRecvError};
///
/// assert_eq!(channel::never::<u8>().try_recv(), Err(TryRecvError::Empty));
/// ```
pub fn never<T>() -> Receiver<T> {
    Receiver::new(Arc::new(Channel::never()))
}

/// A receiver that gets one message after `delay`: the instant at which it was due.
///
/// Like [`at`] and [`tick`], it is never disconnected.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let due = fiber_bridge::channel::after(Duration::from_millis(1)).recv().unwrap();
/// assert!(due <= Instant::now());
/// ```
pub fn after(delay: Duration) -> Receiver<Instant> {
    time::now().checked_add(delay).map_or_else(never, at)
}

/// A receiver that gets one message, `deadline`, when that has come.
///
/// ```
/// let now = std::time::Instant::now();
/// assert_eq!(fiber_bridge::channel::at(now).try_recv(), Ok(now));
/// ```
pub fn at(deadline: Instant) -> Receiver<Instant> {
    schedule(deadline, None)
}

/// A receiver that gets a message every `period`: the instant at which it was due.
///
/// Ticks do not pile up. If one is received late, the next is due a period after that.
///
/// ```
/// let period = std::time::Duration::from_millis(1);
/// let ticks = fiber_bridge::channel::tick(period);
/// let (first, second) = (ticks.recv().unwrap(), ticks.recv().unwrap());
/// assert!(second - first >= period);
/// ```
pub fn tick(period: Duration) -> Receiver<Instant> {
    time::now().checked_add(period).map_or_else(never, |first| schedule(first, Some(period)))
}

fn schedule(first: Instant, period: Option<Duration>) -> Receiver<Instant> {
    Receiver::new(Arc::new(Channel::clock(Clock::new(first, period))))
}
