//! Sleeps, timeouts and intervals are futures for any executor, and other timers call back.
//!
//! Timers never fire early, and have a resolution of a millisecond. Their blocking forms are in
//! [`fiber`](crate::fiber).

#![forbid(unsafe_code)]

mod callback;
mod interval;
mod sleep;
mod timeout;

use std::time::Instant;

pub use callback::{Timer, after, after_weak, every, every_weak};
pub use interval::{Interval, interval};
pub(crate) use sleep::TimeLimit;
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};

/// The time that timers go by: [`Instant::now`], unless the runtime's clock is
/// [paused](crate::runtime::Builder::start_paused).
///
/// ```
/// use fiber_bridge::{test, time};
///
/// test::run_paused(|| assert_eq!(time::now(), time::now()));
/// ```
#[inline]
pub fn now() -> Instant {
    crate::runtime::current::now()
}
