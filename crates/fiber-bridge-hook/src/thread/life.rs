//! A virtual thread from its start to its end.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Once};
use std::{mem, ptr};

use fiber_bridge::interpose::{self, ThreadFiber, VirtualThread};
use libc::pthread_t;

use super::assembly::catch_exit;
use super::destructors::Destructors;
use super::kernel::NO_OFFSET;
use super::record::{self, HOME_PROCESS, Local, Routine, Thread, allow_cancellation};
use super::{census, raw, relay};
use crate::loader::{self, LoadLock};

/// A hook needs more stack than the system call that it stands for.
const HEADROOM: usize = 64 << 10;
/// `PTHREAD_CANCELED`.
const CANCELLED: *mut c_void = ptr::without_provenance_mut(usize::MAX);

/// What `pthread_create` has been asked for.
pub(crate) struct Request {
    pub(crate) routine: Routine,
    pub(crate) argument: *mut c_void,
    pub(crate) stack_size: usize,
    pub(crate) guard_size: usize,
    pub(crate) is_detached: bool,
    pub(crate) mask: u64,
    pub(crate) name: [u8; 16],
}

/// Whether the caller can start a virtual thread. A child has none of its parent's runtime.
pub(crate) fn is_possible() -> bool {
    let home = HOME_PROCESS.load(Relaxed);
    (home == 0 || home == interpose::process_number())
        && !LoadLock::get().is_held_by(loader::own_id())
        && Destructors::find().is_some()
        && census::THREADS.is_some()
        && !loader::needs_executable_stacks()
}

/// Starts a virtual thread, after it has told `publish` its `pthread_t`. `None` means that the thread
/// has to be a real one.
///
/// # Safety
///
/// The routine must be sound to call with its argument, and the hooks must be in effect.
pub(crate) unsafe fn start(request: Request, publish: impl FnOnce(pthread_t)) -> Option<()> {
    static FIRST: Once = Once::new();

    let mut fiber = ThreadFiber::reserve(request.stack_size.checked_add(HEADROOM)?)?;
    FIRST.call_once(|| {
        HOME_PROCESS.store(interpose::process_number(), Relaxed);
        Local::locate();
        // SAFETY: the handler takes no lock, and does not allocate.
        unsafe { libc::pthread_atfork(None, None, Some(become_real)) };
    });
    // SAFETY: the call has no preconditions.
    let (handle, id) = fiber.visit(|| (unsafe { libc::pthread_self() }, loader::own_id()));
    let thread = Arc::new(Thread {
        fiber,
        handle,
        id,
        stack_size: request.stack_size,
        guard_size: request.guard_size,
        process: interpose::process_number(),
        routine: request.routine,
        value: request.argument.into(),
        joiner: if request.is_detached { Thread::DETACHED } else { 0 }.into(),
        // SAFETY: it is made a semaphore below, where it will stay.
        end: UnsafeCell::new(unsafe { mem::zeroed() }),
        place: 0.into(),
        mask: request.mask.into(),
        queued: 0.into(),
        handled: 0.into(),
        is_cancelled: false.into(),
        waker: Default::default(),
        cpu_time: 0.into(),
        clock_at_arrival: 0.into(),
        clock_offset: NO_OFFSET.into(),
        own: Default::default(),
    });
    // SAFETY: nobody else has the thread yet.
    unsafe { libc::sem_init(thread.end.get(), 0, 0) };
    if !request.is_detached {
        let _right_to_join = Arc::into_raw(thread.clone());
    }
    census::announce();
    thread.publish();
    publish(handle);
    thread.fiber.start(request.name, thread.clone());
    Some(())
}

/// In a new child, the thread that has forked has the one kernel thread, under that one's id.
unsafe extern "C" fn become_real() {
    record::current().inspect(|thread| raw::set_name(thread.fiber.name()));
    Local::get().current.set(ptr::null());
    Local::get().record.store(ptr::null_mut(), Relaxed);
}

/// Notes the value that the caller is about to pass to `pthread_exit`.
pub(crate) fn note_exit(value: *mut c_void) {
    record::current().inspect(|thread| thread.value.store(value, Release));
}

impl VirtualThread for Thread {
    fn run(&self) {
        /// It owns nothing, since it may be unwound.
        unsafe extern "C-unwind" fn call(thread: *const c_void) {
            // SAFETY: it is `self` from below, and `start` was told that the routine is sound.
            unsafe {
                let thread = &*thread.cast::<Thread>();
                thread.arrive();
                let value = (thread.routine)(thread.value.swap(CANCELLED, Relaxed));
                allow_cancellation(false);
                thread.value.store(value, Release);
            }
        }

        Local::get().is_enabled.set(true);
        Local::get().current.set(self);
        // SAFETY: `call` takes this pointer, and disables cancellation.
        unsafe { catch_exit(call, ptr::from_ref(self).cast()) };
        allow_cancellation(false);
        // The thread may have been unwound out of a signal handler, or have jumped out of one.
        interpose::set_critical_depth(0);
        // SAFETY: the routine is over, and so borrows none of them.
        unsafe {
            interpose::destroy_fiber_locals();
            Destructors::find().inspect(|destructors| destructors.run());
            interpose::destroy_fiber_locals();
        }

        census::depart();
        if self.is_left_behind() {
            // SAFETY: the child has other threads, and this one has nothing more to do.
            let _never_returns = unsafe { raw::call(libc::SYS_exit, [0; 4]) };
        }
        interpose::disable(|| {
            self.end_on_kernel_thread();
            Local::get().current.set(ptr::null());
            Local::get().is_enabled.set(false);
            record::with_living(|living| living.remove(&self.id));
            // SAFETY: `start` has made it a semaphore.
            unsafe { libc::sem_post(self.end.get()) };
        });
    }

    fn arrive(&self) {
        self.arrive_on_kernel_thread();
        self.attend_to_queued();
    }

    fn leave(&self) -> bool {
        if self.own.kernel_mask.get() & !self.mask.load(Relaxed) & raw::ALL_BLOCKED != 0 {
            relay::start();
        }
        let has_left = self.leave_kernel_thread();
        if !has_left {
            self.attend_to_queued();
        }
        has_left
    }

    fn is_in_hook(&self) -> bool {
        self.own.is_in_hook.get()
    }

    fn is_pinned(&self) -> bool {
        Thread::is_pinned(self)
    }
}
