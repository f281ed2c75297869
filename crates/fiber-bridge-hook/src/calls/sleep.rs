//! Sleeping. No cancellation ends a sleep, because `std::thread::sleep` panics on any error.

use std::io;
use std::time::Duration;

use fiber_bridge::fiber;
use libc::{c_int, c_uint, clockid_t, timespec, useconds_t};

use crate::hook::{Answer, checked, fail, hooks};

/// The clocks that run at the speed of the runtime's. The others count CPU time, or wake the machine.
const STEADY: [clockid_t; 4] =
    [libc::CLOCK_MONOTONIC, libc::CLOCK_REALTIME, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI];

hooks! {
    fn sleep(seconds: c_uint) -> c_uint {
        pause(Duration::from_secs(seconds.into()));
        Answer(0, None)
    }

    fn usleep(microseconds: useconds_t) -> c_int {
        pause(Duration::from_micros(microseconds.into()));
        Answer(0, None)
    }

    fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
        let Some(time) = time.as_ref() else { return checked(libc::nanosleep(time, left)) };
        pause(duration(time)?);
        Ok(0)
    }

    fn clock_nanosleep(
        clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec,
    ) -> c_int {
        match time.as_ref().map(duration) {
            Some(Ok(time)) if STEADY.contains(&clock) && flags & libc::TIMER_ABSTIME != 0 => {
                pause_until(clock, time);
            }
            Some(Ok(time)) if STEADY.contains(&clock) => pause(time),
            _ => return Answer(libc::clock_nanosleep(clock, flags, time, left), None),
        }
        Answer(0, None)
    }
}

pub(crate) fn duration(time: &timespec) -> io::Result<Duration> {
    match (time.tv_sec.try_into(), time.tv_nsec.try_into()) {
        (Ok(seconds), Ok(nanos @ ..1_000_000_000)) => Ok(Duration::new(seconds, nanos)),
        _ => fail(libc::EINVAL),
    }
}

pub(crate) fn pause(time: Duration) {
    fiber::shield(|| if time.is_zero() { fiber::yield_now() } else { fiber::sleep(time) });
}

/// The clock is read again every second, since it may be set.
fn pause_until(clock: clockid_t, end: Duration) {
    loop {
        let left = end.saturating_sub(now(clock));
        pause(left.min(Duration::from_secs(1)));
        if left.is_zero() {
            return;
        }
    }
}

pub(crate) fn now(clock: clockid_t) -> Duration {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `now`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    duration(&now).unwrap_or_default()
}
