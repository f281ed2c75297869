//! Very many fibers and wake-ups. `FIBER_BRIDGE_SCALE` says how many.

mod crowd;
mod memory;
mod wake_ups;

use integration_tests::probe;

fn scale() -> usize {
    std::env::var("FIBER_BRIDGE_SCALE")
        .map_or(probe::crowd(100_000), |count| count.parse().unwrap())
}
