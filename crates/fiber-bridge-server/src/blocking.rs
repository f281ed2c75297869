//! The blocking form of a call that writes.
//!
//! Destructors flush and say goodbye, so a cancellation has to tell writes from other waits. Every
//! blocking write, flush and close of either server therefore goes through one function.

use std::io;

use fiber_bridge::fiber;

/// Waits for a write, a flush or a close. A cancellation is `ECANCELED`.
#[track_caller]
pub(crate) fn block_on_write<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    fiber::try_block_on(future)?
}
