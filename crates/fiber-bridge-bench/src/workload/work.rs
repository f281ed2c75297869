//! Computing, for the rows under load.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// The steps of [`compute`] that take about a microsecond.
const STEPS_A_MICROSECOND: u64 = 500;

/// Returns `value` after a fixed amount of work, of about `micros`. Go's version does the same.
#[inline(never)]
pub(super) fn compute(value: u64, micros: u64) -> u64 {
    let step = |state: u64, _| (state ^ state >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    black_box((0..micros * STEPS_A_MICROSECOND).fold(black_box(value | 1), step));
    value
}

/// Computes until the clock says that `time` has passed.
pub(super) fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}
