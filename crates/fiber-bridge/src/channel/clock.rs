//! Receivers that the clock sends to, for use as arms of a `select!`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Receiver;
use super::shared::Channel;
use crate::{task, time};

/// A receiver that never gets a message and is never disconnected: an arm that is switched off.
///
/// ```
/// use fiber_bridge::channel::{self, TryRecvError};
///
/// assert_eq!(channel::never::<u8>().try_recv(), Err(TryRecvError::Empty));
/// ```
pub fn never<T>() -> Receiver<T> {
    Receiver::new(Arc::new(Channel::new(Some(0))))
}

/// A receiver that gets one message after `delay`: the instant at which it was due.
///
/// Like [`at`] and [`tick`], it is served by a task that ends with the last receiver, and it is
/// never disconnected.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let due = fiber_bridge::channel::after(Duration::from_millis(1)).recv().unwrap();
/// assert!(due <= Instant::now());
/// ```
pub fn after(delay: Duration) -> Receiver<Instant> {
    schedule(time::now().checked_add(delay), None)
}

/// A receiver that gets one message, `deadline`, when that has come.
pub fn at(deadline: Instant) -> Receiver<Instant> {
    schedule(Some(deadline), None)
}

/// A receiver that gets a message every `period`. It holds one; ticks that find it full are lost.
pub fn tick(period: Duration) -> Receiver<Instant> {
    schedule(time::now().checked_add(period), Some(period))
}

fn schedule(mut next: Option<Instant>, period: Option<Duration>) -> Receiver<Instant> {
    let channel = Arc::new(Channel::new(Some(1)));
    let receiver = Receiver::new(Arc::clone(&channel));
    if let Some(due) = next.take_if(|due| period.is_none() && *due <= time::now()) {
        let _ = channel.poll_send(&mut Some(due), None);
    }
    if next.is_some() {
        receiver.channel.set_feeder(task::spawn(async move {
            while let Some(due) = next {
                time::sleep_until(due).await;
                let _ = channel.poll_send(&mut Some(due), None);
                next = period.and_then(|period| following(due, period));
                task::yield_now().await;
            }
        }));
    }
    receiver
}

/// The tick after the one that was `due`. A clock that has fallen behind starts afresh from now.
fn following(due: Instant, period: Duration) -> Option<Instant> {
    let now = time::now();
    let on_time = due.checked_add(period).filter(|&next| next > now);
    on_time.or_else(|| now.checked_add(period))
}
