//! Sleeping. No cancellation of a fiber ends a sleep, because `std::thread::sleep` panics on any error.

use std::time::Duration;

use fiber_bridge::{fiber, time};
use libc::{c_int, c_uint, clockid_t, timespec, useconds_t};

use crate::clock::{duration, now, pause};
use crate::hook::{Answer, checked, fail, hooks};
use crate::thread::interrupt::{Heed, defer_handlers, interruptible};

/// The clocks that run at the speed of the runtime's. The others count CPU time, or wake the machine.
const STEADY: [clockid_t; 4] =
    [libc::CLOCK_MONOTONIC, libc::CLOCK_REALTIME, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI];

hooks! {
    fn sleep(seconds: c_uint) -> c_uint {
        match nap(Duration::from_secs(seconds.into())) {
            Ok(()) => Answer(0, None),
            Err(left) => Answer(left.as_secs() as c_uint, Some(libc::EINTR)),
        }
    }

    fn usleep(microseconds: useconds_t) -> c_int {
        nap(Duration::from_micros(microseconds.into())).map_or(fail(libc::EINTR), |()| Ok(0))
    }

    fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
        let Some(time) = time.as_ref() else { return checked(libc::nanosleep(time, left)) };
        nap(duration(time)?).map_or_else(|rest| fail(interrupted(rest, left.as_mut())), |()| Ok(0))
    }

    fn clock_nanosleep(
        clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec,
    ) -> c_int {
        match time.as_ref().map(duration) {
            Some(Ok(time)) if STEADY.contains(&clock) && flags & libc::TIMER_ABSTIME != 0 => {
                Some(nap_until(clock, time).map_or(libc::EINTR, |()| 0))
            }
            Some(Ok(time)) if STEADY.contains(&clock) => {
                Some(nap(time).map_or_else(|rest| interrupted(rest, left.as_mut()), |()| 0))
            }
            _ => None,
        }
    }
}

/// Tells the caller of a sleep how much of it is left, and returns the error.
fn interrupted(rest: Duration, left: Option<&mut timespec>) -> c_int {
    if let Some(left) = left {
        *left = timespec { tv_sec: rest.as_secs() as i64, tv_nsec: rest.subsec_nanos().into() };
    }
    libc::EINTR
}

/// [`pause`] for a caller that a signal to its virtual thread wakes. The error is the time left.
fn nap(length: Duration) -> Result<(), Duration> {
    defer_handlers();
    if length.is_zero() {
        pause(length);
        return Ok(());
    }
    let began = time::now();
    let slept =
        fiber::shield(|| fiber::block_on(interruptible(Heed::Signals, time::sleep(length))));
    slept.ok_or_else(|| length.saturating_sub(time::now() - began))
}

/// The clock is read again every second, since it may be set.
fn nap_until(clock: clockid_t, end: Duration) -> Result<(), Duration> {
    loop {
        let left = end.saturating_sub(now(clock));
        nap(left.min(Duration::from_secs(1)))?;
        if left.is_zero() {
            return Ok(());
        }
    }
}
