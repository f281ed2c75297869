//! Channels join many senders to many receivers, among fibers, tasks and threads at once.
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
mod constructors;
mod interest;
mod iter;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod receiver;
mod rendezvous;
mod sender;
mod shared;

#[doc(inline)]
pub use crossbeam_channel::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError,
    SendTimeoutError, TryReadyError, TryRecvError, TrySelectError, TrySendError,
};

#[doc(inline)]
pub use self::__select::{Select, SelectedOperation};
pub use self::constructors::{after, at, bounded, never, tick, unbounded};
pub use self::iter::{IntoIter, Iter, TryIter};
pub use self::receiver::{Receiver, RecvFuture};
pub use self::sender::{SendFuture, Sender};
#[doc(inline)]
pub use crate::{
    __channel_select as select, __channel_select_async as select_async,
    __channel_select_biased as select_biased, __channel_select_biased_async as select_biased_async,
};
