//! The waits of C11's `<threads.h>`.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{CLOCK_REALTIME, c_int, pthread_cond_t, pthread_mutex_t, timespec};

use crate::harness::*;
use crate::pthread::{Object, code, soon};

const TIMED: c_int = 2;
const ERROR: c_int = 2;
const TIMED_OUT: c_int = 4;
const BAD_TIME: timespec = timespec { tv_sec: 0, tv_nsec: -1 };

unsafe extern "C" {
    fn mtx_init(_: *mut pthread_mutex_t, kind: c_int) -> c_int;
    fn mtx_lock(_: *mut pthread_mutex_t) -> c_int;
    fn mtx_timedlock(_: *mut pthread_mutex_t, _: *const timespec) -> c_int;
    fn mtx_unlock(_: *mut pthread_mutex_t) -> c_int;
    fn cnd_init(_: *mut pthread_cond_t) -> c_int;
    fn cnd_wait(_: *mut pthread_cond_t, _: *mut pthread_mutex_t) -> c_int;
    fn cnd_timedwait(_: *mut pthread_cond_t, _: *mut pthread_mutex_t, _: *const timespec) -> c_int;
    fn cnd_signal(_: *mut pthread_cond_t) -> c_int;
    fn cnd_broadcast(_: *mut pthread_cond_t) -> c_int;
    fn call_once(_: *mut c_int, _: extern "C" fn());
    fn thrd_sleep(_: *const timespec, _: *mut timespec) -> c_int;
    fn thrd_yield();
}

#[test]
fn a_mutex_and_a_condition_wait_and_time_out() {
    let seen = alike(|| {
        let mutex = Object::new(|it| code!(mtx_init(it, TIMED)));
        let changed = Object::new(|it| code!(cnd_init(it)));
        let wait = move || {
            code!(
                mtx_lock(mutex.get())
                    | cnd_wait(changed.get(), mutex.get())
                    | mtx_unlock(mutex.get())
            )
        };
        let [first, others @ ..] = [(); 4].map(|()| blocked_in(wait));
        let woken = code!(cnd_signal(changed.get())) | first.join();
        let all = code!(mtx_lock(mutex.get()) | cnd_broadcast(changed.get()));
        let refusals = [
            timing_out(|| code!(mtx_timedlock(mutex.get(), &soon(CLOCK_REALTIME)))),
            code!(mtx_timedlock(mutex.get(), &BAD_TIME)),
            timing_out(|| code!(cnd_timedwait(changed.get(), mutex.get(), &soon(CLOCK_REALTIME)))),
        ];
        (woken | all | code!(mtx_unlock(mutex.get())), refusals, others.map(Party::join))
    });
    assert_eq!(seen, (0, [TIMED_OUT, ERROR, TIMED_OUT], [0; 3]));
}

#[test]
fn callers_of_once_wait_for_a_routine_that_sleeps() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn routine() {
        let brief = timespec { tv_sec: 0, tv_nsec: BRIEF.subsec_nanos().into() };
        code!(thrd_yield());
        if timing_out(|| code!(thrd_sleep(&brief, null_mut()))) == 0 {
            RUNS.fetch_add(1, SeqCst);
        }
    }

    let seen = alike(|| {
        RUNS.store(0, SeqCst);
        let once = Object::<c_int>::new(|_| 0);
        let call = move || (code!(call_once(once.get(), routine)), RUNS.load(SeqCst)).1;
        let other = when_blocked(call);
        (call(), other.join(), code!(thrd_sleep(&BAD_TIME, null_mut())))
    });
    assert_eq!(seen, (1, 1, -2));
}
