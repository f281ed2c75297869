//! Waiting on any descriptor, and synchronous I/O over async I/O.

mod descriptor;
#[cfg(feature = "tokio")]
mod from_tokio;
mod offload;
mod operation;
mod poll;
mod sync_io;
mod watch;

pub use descriptor::Async;
#[cfg(feature = "tokio")]
pub use from_tokio::FromTokio;
pub(crate) use offload::{offload, start_on_pool};
pub(crate) use operation::{Operation, poll_call, retry_by_clock};
pub use poll::{PollFd, poll, poll_async};
pub use sync_io::SyncIo;
pub use watch::{Watch, wait_any, wait_any_async, wait_any_timeout};
