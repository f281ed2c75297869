//! Channels from many senders to many receivers, among fibers, tasks and threads at once.
//!
//! The methods, errors and [`select!`] syntax are those of `crossbeam-channel`. A plain name
//! blocks, in the sense of [`fiber::block_on`](crate::fiber::block_on), and the same name with
//! `_async` is its future. Only a wait with a deadline needs a runtime.
//!
//! ```
//! use fiber_bridge::{channel, fiber, task};
//!
//! let (numbers, to_square) = channel::bounded(8);
//! let (squares, to_sum) = channel::bounded(8);
//!
//! std::thread::spawn(move || (1..=3).try_for_each(|n| numbers.send(n)));
//! task::spawn(async move {
//!     while let Ok(n) = to_square.recv_async().await {
//!         squares.send_async(n * n).await.unwrap();
//!     }
//! });
//! let sum = fiber::spawn(move || to_sum.iter().sum::<i32>());
//! assert_eq!(sum.join().unwrap(), 14);
//! ```
//!
//! A channel is *disconnected* once all its senders or all its receivers are dropped. Receivers
//! still get what was sent before. When the last receiver goes, the messages left are dropped.

#![forbid(unsafe_code)]

#[doc(hidden)]
#[path = "select/mod.rs"]
pub mod __select;
mod buffer;
mod clock;
mod interest;
mod iter;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod receiver;
mod rendezvous;
mod sender;
mod shared;

use std::sync::Arc;

#[doc(inline)]
pub use crossbeam_channel::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError,
    SendTimeoutError, TryReadyError, TryRecvError, TrySelectError, TrySendError,
};

#[doc(inline)]
pub use self::__select::{Select, SelectedOperation};
pub use self::clock::{after, at, never, tick};
pub use self::iter::{IntoIter, Iter, TryIter};
pub use self::receiver::{Receiver, RecvFuture};
pub use self::sender::{SendFuture, Sender};
#[doc(inline)]
pub use crate::{
    __channel_select as select, __channel_select_async as select_async,
    __channel_select_biased as select_biased, __channel_select_biased_async as select_biased_async,
};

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
    let channel = Arc::new(shared::Channel::new(capacity));
    (Sender::new(Arc::clone(&channel)), Receiver::new(channel))
}
