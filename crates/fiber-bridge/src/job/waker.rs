//! The wakers that point to a job. Each raises one of its wake bits.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::{RawWaker, RawWakerVTable, Waker};

use futures::task::WakerRef;

use super::header::Job;
use super::state::WakeBits;

impl Job {
    /// A waker that raises `bit`, which must be a single one.
    #[inline]
    pub(crate) fn waker(&self, bit: WakeBits) -> WakerRef<'_> {
        let vtable = match bit {
            WakeBits::POLL => &POLL_VTABLE,
            WakeBits::WAIT => &WAIT_VTABLE,
            _ => &NUDGE_VTABLE,
        };
        // SAFETY: the vtable keeps rule 1, and this first waker borrows the reference of `self`.
        let waker = unsafe { Waker::new(self.as_raw().as_ptr().cast(), vtable) };
        WakerRef::new_unowned(ManuallyDrop::new(waker))
    }
}

/// Whether it is a job's own waker, which only ever enqueues.
pub(crate) fn is_job_waker(waker: &Waker) -> bool {
    [&WAIT_VTABLE, &POLL_VTABLE, &NUDGE_VTABLE].iter().any(|&own| std::ptr::eq(own, waker.vtable()))
}

/// Defines the vtable of the wakers that raise one bit. Their data is a [`Job`].
macro_rules! waker_vtable {
    ($name:ident, $bit:expr) => {
        static $name: RawWakerVTable = RawWakerVTable::new(
            |data| {
                // SAFETY: the waker that is being cloned owns a reference.
                unsafe { waker_job(data) }.state.add_reference();
                RawWaker::new(data, &$name)
            },
            // SAFETY: the waker is consumed, and its reference with it.
            |data| ManuallyDrop::into_inner(unsafe { waker_job(data) }).wake($bit),
            // SAFETY: the waker is borrowed, and keeps its reference.
            |data| unsafe { waker_job(data) }.wake($bit),
            // SAFETY: the waker is consumed, and its reference with it.
            |data| drop(ManuallyDrop::into_inner(unsafe { waker_job(data) })),
        );
    };
}

waker_vtable!(POLL_VTABLE, WakeBits::POLL);
waker_vtable!(WAIT_VTABLE, WakeBits::WAIT);
waker_vtable!(NUDGE_VTABLE, WakeBits::NUDGE);

/// # Safety
///
/// `data` must be that of a live waker made by [`Job::waker`].
#[inline]
unsafe fn waker_job(data: *const ()) -> ManuallyDrop<Job> {
    // SAFETY: passed on to the caller.
    ManuallyDrop::new(unsafe { Job::from_raw(NonNull::new_unchecked(data.cast_mut().cast())) })
}
