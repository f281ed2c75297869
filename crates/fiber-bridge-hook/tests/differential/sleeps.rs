//! The sleeps.

use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, EFAULT, EINVAL, timespec};

use crate::harness::{BRIEF, alike, timing_out};
use crate::sys::call;

fn spec(time: Duration) -> timespec {
    timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

fn now(clock: libc::clockid_t) -> Duration {
    let mut time = spec(Duration::ZERO);
    call!(clock_gettime(clock, &mut time)).unwrap();
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn no_sleep_ends_early() {
    let seen = alike(|| {
        let lasts = |time, sleep: &dyn Fn() -> bool| {
            let start = Instant::now();
            timing_out(sleep) && start.elapsed() >= time
        };
        let clock = |clock| call!(clock_nanosleep(clock, 0, &spec(BRIEF), null_mut())) == Ok(0);
        [
            // SAFETY: the call has no preconditions.
            lasts(Duration::from_secs(1), &|| unsafe { libc::sleep(1) } == 0),
            lasts(BRIEF, &|| call!(usleep(BRIEF.as_micros() as u32)) == Ok(0)),
            lasts(BRIEF, &|| call!(nanosleep(&spec(BRIEF), null_mut())) == Ok(0)),
            lasts(BRIEF, &|| clock(CLOCK_MONOTONIC)),
            lasts(BRIEF, &|| clock(CLOCK_REALTIME)),
        ]
    });
    assert_eq!(seen, [true; 5]);
}

#[test]
fn an_absolute_sleep_goes_by_its_clock() {
    for clock in [CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME] {
        let seen = alike(move || {
            let until =
                |end| call!(clock_nanosleep(clock, libc::TIMER_ABSTIME, &spec(end), null_mut()));
            let reached = timing_out(|| {
                let end = now(clock) + BRIEF;
                (until(end), now(clock) >= end)
            });
            (reached, until(Duration::ZERO))
        });
        assert_eq!(seen, ((Ok(0), true), Ok(0)));
    }
}

#[test]
fn bad_times_and_clocks_are_refused() {
    let seen = alike(|| {
        let (negative, overfull) =
            (timespec { tv_sec: -1, tv_nsec: 0 }, timespec { tv_sec: 0, tv_nsec: 1 << 30 });
        [
            call!(nanosleep(&negative, null_mut())),
            call!(nanosleep(&overfull, null_mut())),
            call!(nanosleep(null(), null_mut())),
            call!(clock_nanosleep(CLOCK_MONOTONIC, 0, &overfull, null_mut())),
            call!(clock_nanosleep(libc::CLOCK_THREAD_CPUTIME_ID, 0, &spec(BRIEF), null_mut())),
        ]
    });
    assert_eq!(seen, [Err(EINVAL), Err(EINVAL), Err(EFAULT), Ok(EINVAL as _), Ok(EINVAL as _)]);
}
