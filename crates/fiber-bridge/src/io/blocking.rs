//! The blocking form of a call that writes.
//!
//! Destructors flush and say goodbye, so a cancellation has to tell writes from other waits. Every
//! blocking write, flush, close and file operation therefore goes through one function.

use std::io;

use crate::context::{self, Cancelled, WriteTarget, block_on_io};
use crate::driver::Direction;
use crate::time::TimeLimit;

/// Waits for a write, a flush, a close or a file operation. An interruption is `ECANCELED`.
///
/// A call that is waiting when the job is cancelled or timed out fails at once, and so do later
/// ones with the same `target`. Others still run, for a second or a few hundred calls.
#[inline]
#[track_caller]
pub fn block_on_write<T>(
    target: Option<&WriteTarget>,
    future: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    context::wait_to_write::<TimeLimit, _>(target, future, &|| false)
        .unwrap_or_else(|| Err(Cancelled.into()))
}

/// Waits for a read or for a write, as `direction` says.
#[inline]
#[track_caller]
pub(super) fn block_on_transfer<T>(
    target: &WriteTarget,
    direction: Direction,
    future: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match direction {
        Direction::Read => block_on_io(future),
        Direction::Write => block_on_write(Some(target), future),
    }
}
