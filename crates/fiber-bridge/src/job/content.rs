//! Where a job's future or output lies. The output's place does not depend on the type of the future,
//! so a joiner finds it with no call.

use std::ptr::NonNull;

use super::error::Output;
use super::header::{Header, Job, Stage};

#[repr(C)]
pub(super) struct Cell<T> {
    header: Header,
    content: T,
}

/// # Safety
///
/// `header` must be that of a live job, whose future or [`Output`] is a `T`.
#[inline(always)]
pub(super) unsafe fn content<T>(header: NonNull<Header>) -> *mut T {
    // SAFETY: passed on to the caller.
    unsafe { &raw mut (*header.cast::<Cell<T>>().as_ptr()).content }
}

/// Moves the output out, if it is still there.
///
/// # Safety
///
/// The job must have finished, and its output be a `T` that belongs to the caller.
#[inline(always)]
pub(super) unsafe fn take_output<T>(job: &Job) -> Option<Output<T>> {
    let is_there = job.stage.replace(Stage::Empty) == Stage::Finished;
    // SAFETY: passed on to the caller, and the stage says that it has been moved.
    is_there.then(|| unsafe { content::<Output<T>>(job.as_raw()).read() })
}
