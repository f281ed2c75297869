//! pthread conditions. A fiber waits in the table alone, and never writes to the condition.

use std::sync::LazyLock;
use std::time::Duration;

use libc::{c_int, clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

use super::attribute::{Attribute, attribute};
use super::deadline::Deadline;
use super::mutex::{self, Fields};
use super::proxy::{self, Effect};
use super::table::{self, Place, may_suspend};
use crate::clock::now;
use crate::hook::{aside, hooks, is_on, or_abort};
use crate::thread;
use crate::thread::interrupt::{Heed, pthread_testcancel};

const SLICE: Duration = Duration::from_millis(500);

static IS_SHARED: LazyLock<Attribute> = attribute!(
    libc::pthread_condattr_init,
    libc::pthread_condattr_setpshared,
    libc::PTHREAD_PROCESS_SHARED,
    libc::pthread_cond_init
);
static IS_MONOTONIC: LazyLock<Attribute> = attribute!(
    libc::pthread_condattr_init,
    libc::pthread_condattr_setclock,
    libc::CLOCK_MONOTONIC,
    libc::pthread_cond_init
);

hooks! {
    everywhere(real):

    fn pthread_cond_wait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int {
        wait(condition, mutex, || Some(Deadline::NEVER), || real(condition, mutex))
    }

    fn pthread_cond_timedwait(
        condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, time: *const timespec,
    ) -> c_int {
        let deadline = || match IS_MONOTONIC.is_set_in(condition) {
            true => Deadline::at(libc::CLOCK_MONOTONIC, time),
            false => Deadline::at(libc::CLOCK_REALTIME, time),
        };
        wait(condition, mutex, deadline, || real(condition, mutex, time))
    }

    fn pthread_cond_clockwait(
        condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, clock: clockid_t,
        time: *const timespec,
    ) -> c_int {
        wait(condition, mutex, || Deadline::at(clock, time), || real(condition, mutex, clock, time))
    }

    // It wakes a thread and a fiber, so that neither kind can starve the other.
    fn pthread_cond_signal(condition: *mut pthread_cond_t) -> c_int {
        let result = real(condition);
        table::wake(condition.addr(), 1);
        result
    }

    fn pthread_cond_broadcast(condition: *mut pthread_cond_t) -> c_int {
        let result = real(condition);
        table::wake(condition.addr(), usize::MAX);
        result
    }
}

/// It owns nothing, since `pthread_cancel` may unwind the real call.
///
/// # Safety
///
/// As for `pthread_cond_wait`.
unsafe fn wait(
    condition: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    deadline: impl FnOnce() -> Option<Deadline>,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    if unsafe { mutex::needs_real_id(mutex) } {
        // SAFETY: passed on to the caller.
        return unsafe { wait_on_proxy(condition, mutex, deadline(), real) };
    }
    // SAFETY: passed on to the caller.
    let Some(fields) = (unsafe { Fields::of(mutex) }) else { return real() };
    // SAFETY: passed on to the caller, and `aside` turns the hooks off.
    let suspended = || aside(|| or_abort(|| unsafe { suspend(condition, mutex, deadline()?) }));
    if let Some(answer) = is_on().then(suspended).flatten() {
        return answer;
    }
    fields.mark();
    let result = real();
    fields.unmark();
    result
}

/// No `pthread_cancel` reaches the proxy. So a virtual thread's long wait ends after a [`SLICE`] with a
/// spurious wake-up, and the next begins by looking for one.
///
/// # Safety
///
/// As for [`wait`].
unsafe fn wait_on_proxy(
    condition: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    deadline: Option<Deadline>,
    real: impl FnOnce() -> c_int,
) -> c_int {
    let is_long = deadline.is_some_and(|it| it.time_left().is_none_or(|left| left > SLICE));
    // SAFETY: the calls take only pointers, and neither this frame nor the hook's own anything.
    unsafe {
        if thread::current().is_none() {
            return proxy::call(Effect::None, real);
        }
        pthread_testcancel();
        if !is_long {
            return proxy::call(Effect::None, real);
        }
        let end = now(libc::CLOCK_MONOTONIC) + SLICE;
        let end = timespec { tv_sec: end.as_secs() as i64, tv_nsec: end.subsec_nanos().into() };
        let slice = || pthread_cond_clockwait(condition, mutex, libc::CLOCK_MONOTONIC, &end);
        match proxy::call(Effect::None, slice) {
            libc::ETIMEDOUT => 0,
            answer => answer,
        }
    }
}

/// Returns `None` if the real call has to wait.
///
/// # Safety
///
/// As for `pthread_cond_wait`, and the hooks must be off.
unsafe fn suspend(
    condition: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    deadline: Deadline,
) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    unsafe {
        if IS_SHARED.is_set_in(condition) || !may_suspend() {
            return None;
        }
        let place = Place::take(condition.addr());
        if let error @ 1.. = libc::pthread_mutex_unlock(mutex) {
            place.pass_on();
            return Some(error);
        }
        let is_woken = place.wait_heeding(Heed::NoSignal, deadline) != Some(false);
        match mutex::lock(mutex, Deadline::NEVER).unwrap_or_else(|| libc::pthread_mutex_lock(mutex))
        {
            0 if !is_woken => Some(libc::ETIMEDOUT),
            answer => Some(answer),
        }
    }
}
