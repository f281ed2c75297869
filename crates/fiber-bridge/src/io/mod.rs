//! Waiting on any descriptor, and synchronous I/O over async I/O.

mod descriptor;
mod offload;
mod operation;

pub use descriptor::Async;
pub(crate) use offload::offload;
pub(crate) use operation::{Operation, poll_call};
