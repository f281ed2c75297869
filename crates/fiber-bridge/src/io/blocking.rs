//! The blocking form of a call that writes.
//!
//! Destructors flush and say goodbye, so a cancellation has to tell writes from other waits. Every
//! blocking write, flush and close of a socket or descriptor therefore goes through one function.

use std::io;

use crate::context::block_on_io;
use crate::driver::Direction;

/// [`block_on_io`] for a write, a flush, a close, or a wait for room to write.
#[inline]
#[track_caller]
pub(crate) fn block_on_write<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    block_on_io(future)
}

/// Waits for a read or for a write, as `direction` says.
#[inline]
#[track_caller]
pub(super) fn block_on_transfer<T>(
    direction: Direction,
    future: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match direction {
        Direction::Read => block_on_io(future),
        Direction::Write => block_on_write(future),
    }
}
