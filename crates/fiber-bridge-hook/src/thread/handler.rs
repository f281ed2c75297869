//! Calling a signal's handler: at once, or at the end of the hook that the signal has interrupted.
//!
//! While a handler is deferred, its thread blocks every signal and stays on its kernel thread. So
//! there is only ever one, and later signals keep their order.

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use fiber_bridge::interpose;
use libc::{siginfo_t, ucontext_t};

use super::interrupt::note_handled;
use super::raw::{self, bit};
use super::record::{Deferred, Handler, Thread, current};

/// Does what the kernel has called a trampoline for. It owns nothing, since a handler may jump out,
/// throw, or end its thread.
///
/// # Safety
///
/// The handler must be the signal's, and the rest must come from the kernel.
pub(crate) unsafe fn deliver(
    handler: Handler,
    number: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        match current().filter(|thread| thread.begin_deferring(number)) {
            Some(thread) => thread.defer(handler, number, info, context.cast()),
            None => call(handler, number, info, context),
        }
    }
    interpose::critical_section(|| note_handled(number));
}

/// # Safety
///
/// As for [`deliver`].
unsafe fn call(handler: Handler, number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let depth = interpose::critical_depth();
    interpose::set_critical_depth(depth + 1);
    // SAFETY: passed on to the caller.
    unsafe { handler(number, info, context) };
    interpose::set_critical_depth(depth);
}

impl Thread {
    /// A fault would only come again, and `abort` does not wait. A signal that the thread blocks was
    /// meant for its worker.
    fn begin_deferring(&self, number: c_int) -> bool {
        let may_wait = raw::ALL_BLOCKED & !bit(libc::SIGABRT) & !self.mask.load(Relaxed);
        may_wait & bit(number) != 0 && self.own.defers_handlers.load(Relaxed) && self.stay()
    }

    /// # Safety
    ///
    /// As for [`deliver`].
    unsafe fn defer(
        &self,
        handler: Handler,
        number: c_int,
        info: *const siginfo_t,
        context: *mut ucontext_t,
    ) {
        let (mask, handlers_mask) = (self.mask.load(Relaxed), raw::swap_mask(None));
        self.own.has_set_mask.set(true);
        // SAFETY: the kernel reserves the `info` for either kind of handler, and takes its mask back
        // from the first word of the context's.
        unsafe {
            let info = info.cast::<mem::MaybeUninit<siginfo_t>>().read();
            self.own.deferred.set(Some(Deferred { handler, number, info, mask, handlers_mask }));
            *(&raw mut (*context).uc_sigmask).cast::<u64>() |= raw::ALL_BLOCKED;
        }
    }

    /// The thread calls this at the end of a hook. It owns nothing, for the same reason as [`deliver`].
    #[cold]
    pub(super) fn run_deferred(&self) {
        let Some(mut it) = self.own.deferred.take() else { return };
        self.mask.store(it.mask, Relaxed);
        self.end_stay();
        let mut context = mem::MaybeUninit::<ucontext_t>::zeroed();
        let context = context.as_mut_ptr();
        // SAFETY: the handler gets what it would have, with a context that describes this place.
        unsafe {
            libc::getcontext(context);
            let mask = (&raw mut (*context).uc_sigmask).cast::<u64>();
            *mask = it.mask;
            raw::swap_mask(Some(it.handlers_mask));
            call(it.handler, it.number, it.info.as_mut_ptr(), context.cast());
            raw::swap_mask(Some(*mask));
        }
        self.note_mask();
    }
}
