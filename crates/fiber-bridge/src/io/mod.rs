//! This module waits on any descriptor, and puts synchronous I/O over async I/O.
//!
//! [`Async`] takes a descriptor over and makes it wait as a socket does, and [`wait_any`] waits for
//! several of those. [`poll`] waits for descriptors that another library owns. [`SyncIo`] gives
//! std's I/O traits to an async stream. [`stdin`], [`stdout`] and [`stderr`] wait without changing
//! what the shell shares.

mod blocking;
mod descriptor;
#[cfg(feature = "tokio")]
mod from_tokio;
mod loops;
mod nonblocking;
mod offload;
mod operation;
mod poll;
mod stdio;
mod stream;
mod sync_io;
mod tokio_traits;
mod transfer;
mod watch;

pub(crate) use blocking::write_whole;
pub use descriptor::Async;
#[cfg(feature = "tokio")]
pub use from_tokio::FromTokio;
pub(crate) use loops::{Tail, read_loops, write_loops};
pub(crate) use nonblocking::Nonblocking;
pub(crate) use offload::{offload, start_on_pool};
pub(crate) use operation::{Attempt, Limit, Operation, poll_call, retry_by_clock};
pub use poll::{PollFd, poll, poll_async};
pub use stdio::{Lines, Stderr, Stdin, Stdout, stderr, stdin, stdout};
pub(crate) use stream::Stream;
pub use sync_io::SyncIo;
pub(crate) use tokio_traits::{tokio_read, tokio_write};
pub use watch::{Watch, wait_any, wait_any_async, wait_any_timeout, wait_any_timeout_async};
#[doc(hidden)]
pub use {crate::context::WriteTarget, blocking::block_on_write};
