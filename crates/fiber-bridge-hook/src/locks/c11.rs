//! The waits and thread calls of C11's `<threads.h>`. Its objects are pthread's, but glibc's functions
//! for them call pthread's past the hooks. These call the hooks.

use std::ptr;

use libc::{
    c_int, c_void, clockid_t, pthread_cond_t, pthread_mutex_t, pthread_once_t, pthread_t, timespec,
};

use crate::hook::hooks;

// `pthread_cancel` may unwind these, which the declarations of the `libc` crate rule out.
unsafe extern "C-unwind" {
    fn pthread_cond_wait(_: *mut pthread_cond_t, _: *mut pthread_mutex_t) -> c_int;
    fn pthread_cond_timedwait(
        _: *mut pthread_cond_t,
        _: *mut pthread_mutex_t,
        _: *const timespec,
    ) -> c_int;
    fn pthread_join(_: pthread_t, _: *mut *mut c_void) -> c_int;
    fn pthread_exit(_: *mut c_void) -> !;
    fn pthread_once(_: *mut pthread_once_t, _: extern "C-unwind" fn()) -> c_int;
    fn clock_nanosleep(_: clockid_t, _: c_int, _: *const timespec, _: *mut timespec) -> c_int;
}

hooks! {
    everywhere(_real):

    fn mtx_lock(mutex: *mut pthread_mutex_t) -> c_int {
        status(libc::pthread_mutex_lock(mutex))
    }

    fn mtx_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        status(libc::pthread_mutex_timedlock(mutex, time))
    }

    fn mtx_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        status(libc::pthread_mutex_unlock(mutex))
    }

    fn cnd_wait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int {
        status(pthread_cond_wait(condition, mutex))
    }

    fn cnd_timedwait(
        condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, time: *const timespec,
    ) -> c_int {
        status(pthread_cond_timedwait(condition, mutex, time))
    }

    fn cnd_signal(condition: *mut pthread_cond_t) -> c_int {
        status(libc::pthread_cond_signal(condition))
    }

    fn cnd_broadcast(condition: *mut pthread_cond_t) -> c_int {
        status(libc::pthread_cond_broadcast(condition))
    }

    fn call_once(once: *mut pthread_once_t, routine: extern "C-unwind" fn()) -> () {
        pthread_once(once, routine);
    }

    fn thrd_sleep(time: *const timespec, left: *mut timespec) -> c_int {
        match clock_nanosleep(libc::CLOCK_REALTIME, 0, time, left) {
            0 => 0,
            libc::EINTR => -1,
            _ => -2,
        }
    }

    fn thrd_join(thread: pthread_t, result: *mut c_int) -> c_int {
        let mut value = ptr::null_mut();
        let error = pthread_join(thread, &mut value);
        if error == 0 && !result.is_null() {
            result.write(value.addr() as c_int);
        }
        status(error)
    }

    fn thrd_detach(thread: pthread_t) -> c_int {
        status(libc::pthread_detach(thread))
    }

    fn thrd_exit(result: c_int) -> () {
        pthread_exit(ptr::without_provenance_mut(result as usize))
    }

    fn thrd_yield() -> () {
        libc::sched_yield();
    }
}

/// `thrd_success` or one of its kin, for pthread's error.
fn status(error: c_int) -> c_int {
    match error {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}
