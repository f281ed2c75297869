//! The kernel's clocks and times, and the wait for time to pass that other hooks build on.

use std::io;
use std::time::Duration;

use fiber_bridge::fiber;
use libc::{clockid_t, timespec};

use crate::hook::fail;

/// It gives `EINVAL` where the kernel would.
pub(crate) fn duration(time: &timespec) -> io::Result<Duration> {
    match (time.tv_sec.try_into(), time.tv_nsec.try_into()) {
        (Ok(seconds), Ok(nanos @ ..1_000_000_000)) => Ok(Duration::new(seconds, nanos)),
        _ => fail(libc::EINVAL),
    }
}

/// Sleeps, or with no time yields. Nothing interrupts it.
pub(crate) fn pause(time: Duration) {
    fiber::shield(|| if time.is_zero() { fiber::yield_now() } else { fiber::sleep(time) });
}

pub(crate) fn now(clock: clockid_t) -> Duration {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `now`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    duration(&now).unwrap_or_default()
}
