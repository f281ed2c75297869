//! The blocking form of a write differs from that of other calls.
//!
//! Destructors flush and say goodbye, so a cancellation has to tell writes from other waits. Every
//! blocking write, flush, close and file operation therefore goes through one function.

use std::cell::Cell;
use std::io::{self, IoSlice};

use crate::context::{self, Cancelled, WriteTarget, block_on_io};
use crate::driver::Direction;
use crate::sys::file::{MAX_BUFFERS, total};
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

/// A blocking write to a pipe or a socket. It goes on until all is written, as the kernel's does, and
/// a failure or an interruption after the first byte only makes it short.
#[inline]
#[track_caller]
pub(crate) fn write_whole(
    target: &WriteTarget,
    bufs: &[IoSlice<'_>],
    write_once: impl AsyncFn(&[IoSlice<'_>]) -> io::Result<usize>,
) -> io::Result<usize> {
    let (bufs, written) = (&bufs[..bufs.len().min(MAX_BUFFERS)], Cell::new(0));
    let len = total(bufs);
    let write = async {
        let mut count = write_once(bufs).await?;
        written.set(count);
        if count < len {
            let mut rest = &mut bufs.to_vec()[..];
            while count > 0 && written.get() < len {
                IoSlice::advance_slices(&mut rest, count);
                count = write_once(rest).await.unwrap_or(0);
                written.update(|before| before + count);
            }
        }
        Ok(written.get())
    };
    let has_progressed = || written.get() > 0;
    context::wait_to_write::<TimeLimit, _>(Some(target), write, &has_progressed)
        .unwrap_or_else(|| has_progressed().then(|| written.get()).ok_or(Cancelled.into()))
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
