//! A thread's CPU time. Asking for it pins the thread, whose clock then runs with its kernel thread's.
//!
//! glibc's `pthread_getcpuclockid` makes a clock's name from the thread's id, and so needs no hook.

use libc::{CLOCK_THREAD_CPUTIME_ID, c_int, clockid_t, rusage, sigevent, timespec, timeval};

use super::signals::kernel_id;
use crate::hook::hooks;
use crate::thread::{self, clock_of};

const SECOND: i64 = 1_000_000_000;

hooks! {
    everywhere(real):

    fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
        if clock >= 0 && clock != CLOCK_THREAD_CPUTIME_ID {
            return real(clock, time);
        }
        read_clock(clock, time, |clock| real(clock, time))
    }

    fn clock_getres(clock: clockid_t, step: *mut timespec) -> c_int {
        let is_virtual = owner(clock).and_then(|id| thread::by_id(id, |_| ())).is_some();
        real(if is_virtual { CLOCK_THREAD_CPUTIME_ID } else { clock }, step)
    }

    fn getrusage(who: c_int, usage: *mut rusage) -> c_int {
        read_usage(who, usage, || real(who, usage))
    }

    fn timer_create(clock: clockid_t, event: *mut sigevent, timer: *mut libc::timer_t) -> c_int {
        let clock = kernel_clock(clock).map_or(clock, |(clock, _)| clock);
        let to_thread = event.as_ref().filter(|event| event.sigev_notify == libc::SIGEV_THREAD_ID);
        let id = |event: &sigevent| thread::by_id(event.sigev_notify_thread_id, kernel_id)?;
        let Some(id) = to_thread.and_then(id) else { return real(clock, event, timer) };
        let mut event = *event;
        event.sigev_notify_thread_id = id;
        real(clock, &mut event, timer)
    }
}

/// The id of the thread whose CPU clock this is, where zero stands for the caller.
fn owner(clock: clockid_t) -> Option<libc::pid_t> {
    match clock {
        CLOCK_THREAD_CPUTIME_ID => Some(0),
        _ => Some(!(clock >> 3)).filter(|&id| id >= 0 && clock == clock_of(id)),
    }
}

/// For a virtual thread's clock, the kernel's clock and the nanoseconds to add to it.
fn kernel_clock(clock: clockid_t) -> Option<(clockid_t, i64)> {
    thread::by_id(owner(clock)?, |thread| {
        kernel_id(thread).map(|id| (clock_of(id), thread.clock_offset(id)))
    })?
}

/// # Safety
///
/// `read` must fill `time` in if it returns zero.
#[inline(never)]
pub(super) unsafe fn read_clock(
    clock: clockid_t,
    time: *mut timespec,
    read: impl FnOnce(clockid_t) -> c_int,
) -> c_int {
    let Some((clock, offset)) = kernel_clock(clock) else { return read(clock) };
    let result = read(clock);
    // SAFETY: passed on to the caller.
    if let Some(time) = (result == 0).then(|| unsafe { &mut *time }) {
        let nanos = (time.tv_sec * SECOND + time.tv_nsec + offset).max(0);
        (time.tv_sec, time.tv_nsec) = (nanos / SECOND, nanos % SECOND);
    }
    result
}

/// # Safety
///
/// `read` must fill `usage` in if it returns zero.
pub(super) unsafe fn read_usage(
    who: c_int,
    usage: *mut rusage,
    read: impl FnOnce() -> c_int,
) -> c_int {
    let own = (who == libc::RUSAGE_THREAD).then(|| kernel_clock(CLOCK_THREAD_CPUTIME_ID)).flatten();
    let result = read();
    if let Some((_, offset)) = own.filter(|_| result == 0) {
        // SAFETY: passed on to the caller.
        let usage = unsafe { &mut *usage };
        // What the time in user mode cannot make up for comes off that in the kernel.
        let mut micros = offset / 1000;
        for time in [&mut usage.ru_utime, &mut usage.ru_stime] {
            let sum = time.tv_sec * 1_000_000 + time.tv_usec + micros;
            *time = timeval { tv_sec: sum.max(0) / 1_000_000, tv_usec: sum.max(0) % 1_000_000 };
            micros = sum.min(0);
        }
    }
    result
}
