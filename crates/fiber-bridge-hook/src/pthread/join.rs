//! Joining and detaching.
//!
//! A virtual thread posts a semaphore when it ends. Waiting for one suspends a fiber, and is a
//! cancellation point on any thread, as a join has to be.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, c_int, c_void, clockid_t, pthread_t, sem_t, timespec};

use crate::hook::{enter, errno, hooks, is_on, set_errno};
use crate::locks::join_kernel_thread;
use crate::thread::{self, Thread};

/// glibc's `struct _pthread_cleanup_buffer`.
type Cleanup = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    fn _pthread_cleanup_push(
        buffer: *mut Cleanup,
        run: unsafe extern "C" fn(*const c_void),
        with: *const c_void,
    );
    fn _pthread_cleanup_pop(buffer: *mut Cleanup, execute: c_int);
}

unsafe extern "C-unwind" {
    fn sem_wait(semaphore: *mut sem_t) -> c_int;
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int;
}

hooks! {
    everywhere(real):

    fn pthread_join(handle: pthread_t, result: *mut *mut c_void) -> c_int {
        join(handle, result, CLOCK_REALTIME, ptr::null(), || real(handle, result))
    }

    fn pthread_timedjoin_np(handle: pthread_t, result: *mut *mut c_void, time: *const timespec) -> c_int {
        join(handle, result, CLOCK_REALTIME, time, || real(handle, result, time))
    }

    fn pthread_clockjoin_np(
        handle: pthread_t, result: *mut *mut c_void, clock: clockid_t, time: *const timespec,
    ) -> c_int {
        join(handle, result, clock, time, || real(handle, result, clock, time))
    }

    fn pthread_tryjoin_np(handle: pthread_t, result: *mut *mut c_void) -> c_int {
        match thread::find(handle) {
            Some(thread) if thread.has_ended() => join_virtual(thread, result, CLOCK_REALTIME, ptr::null()),
            Some(_) => libc::EBUSY,
            None => real(handle, result),
        }
    }

    fn pthread_detach(handle: pthread_t) -> c_int {
        let Some(thread) = thread::find(handle) else { return real(handle) };
        match thread.joiner.compare_exchange(0, Thread::DETACHED, SeqCst, SeqCst) {
            Ok(_) => Thread::release(thread),
            Err(Thread::DETACHED) => return libc::EINVAL,
            Err(_being_joined) => {}
        }
        0
    }
}

/// # Safety
///
/// As for `pthread_clockjoin_np`.
unsafe fn join(
    handle: pthread_t,
    result: *mut *mut c_void,
    clock: clockid_t,
    time: *const timespec,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller, and `enter` turns the hooks off.
    unsafe {
        match thread::find(handle) {
            _ if ![CLOCK_REALTIME, CLOCK_MONOTONIC].contains(&clock) => libc::EINVAL,
            Some(thread) => join_virtual(thread, result, clock, time),
            None if is_on() => enter(|| join_kernel_thread(handle, result, clock, time), real),
            None => real(),
        }
    }
}

/// It owns nothing, since the wait may be unwound.
///
/// # Safety
///
/// As for `pthread_clockjoin_np`. Once this has succeeded, the thread may be gone.
unsafe fn join_virtual(
    thread: *const Thread,
    result: *mut *mut c_void,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    /// The thread stays joinable if its joiner gives up, or is cancelled.
    unsafe extern "C" fn withdraw(thread: *const c_void) {
        // SAFETY: the right to join it has not been given up.
        unsafe { (*thread.cast::<Thread>()).joiner.store(0, SeqCst) };
    }

    // SAFETY: passed on to the caller. The buffer is popped, or run by the unwinding, in this frame.
    unsafe {
        let (joiner, end) = (&(*thread).joiner, (*thread).end.get());
        let is_joining_us = |own: &Thread| own.joiner.load(SeqCst) == (*thread).handle as usize;
        if joiner.load(SeqCst) == Thread::DETACHED {
            return libc::EINVAL;
        } else if (*thread).is_current() || thread::current().is_some_and(is_joining_us) {
            return libc::EDEADLK;
        } else if joiner.compare_exchange(0, libc::pthread_self() as usize, SeqCst, SeqCst).is_err()
        {
            return libc::EINVAL;
        }
        let (mut cleanup, before, mut error) = (Cleanup::uninit(), errno(), libc::EINTR);
        _pthread_cleanup_push(&mut cleanup, withdraw, thread.cast());
        while error == libc::EINTR {
            let has_ended = (*thread).is_left_behind()
                || libc::sem_trywait(end) == 0
                || 0 == if time.is_null() {
                    sem_wait(end)
                } else {
                    sem_clockwait(end, clock, time)
                };
            error = if has_ended { 0 } else { errno() };
        }
        _pthread_cleanup_pop(&mut cleanup, error);
        if error == 0 {
            if !result.is_null() {
                result.write((*thread).value.load(Acquire));
            }
            Thread::release(thread);
        }
        set_errno(before);
        error
    }
}
