//! Calling a signal's handler: at once, or at the end of the hook that the signal has interrupted.
//!
//! While a handler is deferred, its thread blocks every signal and stays on its kernel thread. So
//! there is only ever one, and later signals keep their order. Of two that come together, one runs at once.

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use fiber_bridge::interpose;
use libc::{siginfo_t, ucontext_t};

use super::interrupt::note_handled;
use super::raw::{self, bit};
use super::record::{Deferred, Handler, Local, Thread, current};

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
        if !current().is_some_and(|thread| thread.defer(handler, number, info, context.cast())) {
            call(handler, number, info, context);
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

/// Calls a deferred handler, with a context that describes this place.
///
/// # Safety
///
/// `context` must be valid for writing.
#[inline(never)]
unsafe fn call_deferred(it: &mut Deferred, context: *mut ucontext_t) {
    let mut has_begun = false;
    // SAFETY: the handler gets what it would have. If it resumes the context, `getcontext` returns
    // again, and only the flag is read then.
    unsafe {
        (&raw mut has_begun).write_volatile(false);
        libc::getcontext(context);
        if !(&raw const has_begun).read_volatile() {
            (&raw mut has_begun).write_volatile(true);
            *mask_in(context) = it.mask;
            raw::swap_mask(Some(it.handlers_mask));
            call(it.handler, it.number, it.info.as_mut_ptr(), context.cast());
        }
        std::hint::black_box(&raw const has_begun);
    }
}

/// The mask that a context is resumed with. The kernel's is the first word of glibc's.
fn mask_in(context: *mut ucontext_t) -> *mut u64 {
    context.wrapping_byte_add(mem::offset_of!(ucontext_t, uc_sigmask)).cast()
}

impl Thread {
    /// Says whether it has deferred the handler.
    ///
    /// # Safety
    ///
    /// As for [`deliver`].
    unsafe fn defer(
        &self,
        handler: Handler,
        number: c_int,
        info: *const siginfo_t,
        context: *mut ucontext_t,
    ) -> bool {
        let mask = match self.own.is_arriving.load(Relaxed) {
            true => self.mask.load(Relaxed),
            // SAFETY: passed on to the caller.
            false => unsafe { *mask_in(context) },
        };
        // A fault would only come again, and `abort` does not wait. A signal that the thread blocks
        // was meant for its worker.
        let may_wait = raw::ALL_BLOCKED & !bit(libc::SIGABRT) & !mask & bit(number) != 0;
        if !(may_wait && self.own.defers_handlers.load(Relaxed) && self.is_in_place()) {
            return false;
        }
        let handlers_mask = raw::swap_mask(Some(raw::ALL_BLOCKED)) | mask;
        self.stay();
        self.own.has_set_mask.set(true);
        // SAFETY: the kernel reserves the `info` for either kind of handler.
        let info = unsafe { info.cast::<mem::MaybeUninit<siginfo_t>>().read() };
        // Another signal may have interrupted this trampoline, and have taken its mask for the thread's.
        let first = Local::get().deferred.get();
        let deferred = first.unwrap_or(Deferred { handler, number, info, mask, handlers_mask });
        Local::get().deferred.set(Some(Deferred { mask, ..deferred }));
        // SAFETY: passed on to the caller.
        unsafe { *mask_in(context) |= raw::ALL_BLOCKED };
        first.is_none()
    }

    /// The thread calls this at the end of a hook. It owns nothing, for the same reason as [`deliver`].
    #[cold]
    pub(super) fn run_deferred(&self) {
        let Some(mut deferred) = Local::get().deferred.take() else { return };
        self.mask.store(deferred.mask, Relaxed);
        self.end_stay();
        let (mut context, depth) =
            (mem::MaybeUninit::<ucontext_t>::zeroed(), interpose::critical_depth());
        // SAFETY: the context is a local.
        unsafe {
            call_deferred(&mut deferred, context.as_mut_ptr());
            raw::swap_mask(Some(*mask_in(context.as_mut_ptr())));
        }
        interpose::set_critical_depth(depth);
        self.note_mask();
    }
}
