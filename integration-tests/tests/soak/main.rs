//! Rounds of random work, each on a runtime of its own, after which everything is accounted for.
//!
//! `FIBER_BRIDGE_SOAK_SECONDS` sets the length and `FIBER_BRIDGE_SOAK_SEED` the first round's seed.
//! A seed fixes a round's work, but not how its threads interleave. This is the only test in its
//! process, whose descriptors, threads and mappings it counts.

mod chores;
mod round;

use std::time::{Duration, Instant};
use std::{env, panic, thread};

use fiber_bridge::Handle;
use integration_tests::probe::{on_drop, runtime};
use integration_tests::{eventually, process, with_deadline};

/// What pooled stacks, malloc's arenas and libc's cache of thread stacks may add.
const SPARE_MAPPINGS: usize = 600;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Descriptors, threads, and stacks that are not in the pool.
fn holdings(any: &Handle) -> [usize; 3] {
    let metrics = any.metrics();
    [process::descriptors(), process::threads(), metrics.stacks.wrapping_sub(metrics.idle_stacks)]
}

/// Has the process make what it keeps for life.
fn warm_up() -> Handle {
    let runtime = runtime(1);
    runtime.spawn_fiber(|| ()).join().unwrap();
    runtime.handle().clone()
}

#[test]
fn every_value_descriptor_and_mapping_is_accounted_for() {
    let length = Duration::from_secs(setting("FIBER_BRIDGE_SOAK_SECONDS", 3));
    let first = setting("FIBER_BRIDGE_SOAK_SEED", 1);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !info.payload_as_str().is_some_and(|text| text.contains("max_fibers")) {
            report(info);
        }
    }));
    let (threads, handle) = (process::threads(), warm_up());
    eventually("the warm-up's threads exited", || process::threads() == threads);
    let (before, mappings) = (holdings(&handle), process::mappings());

    let (start, mut seed, mut total) = (Instant::now(), first, round::Totals::default());
    while seed < first + 8 || start.elapsed() < length {
        let _blame = on_drop(move || {
            if thread::panicking() {
                eprintln!("the round that failed has FIBER_BRIDGE_SOAK_SEED={seed}");
            }
        });
        total = with_deadline(move || round::play(seed, total));
        eventually(&format!("the process held {before:?} again"), || holdings(&handle) == before);
        assert!(process::mappings() < mappings + SPARE_MAPPINGS);
        seed += 1;
    }
    println!("{} rounds from seed {first}: {total:?}", seed - first);
    println!("{mappings} mappings before, {} after", process::mappings());
    assert!(total.returned > 0 && total.panicked > 0 && total.cancelled > 0);
}
