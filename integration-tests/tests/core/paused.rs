//! A clock that jumps to the next timer whenever all jobs wait.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fiber_bridge::time::Elapsed;
use fiber_bridge::{BlockingGet, Runtime, fiber, task, time};
use futures::future::join_all;
use integration_tests::probe::{on_drop, until_waiting, wait_forever};
use integration_tests::{DEADLINE, with_deadline};

const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// Runs `test` on each shape of paused runtime, both in `block_on` and in a fiber.
fn when_paused(test: fn()) {
    for (workers, use_caller) in [(1, false), (1, true), (3, false)] {
        with_deadline(move || {
            let builder = Runtime::builder().start_paused(true).workers(workers);
            let runtime = builder.use_caller(use_caller).build().unwrap();
            runtime.block_on(async { test() });
            runtime.block_on(runtime.spawn_fiber(test)).unwrap();
        });
    }
}

#[test]
fn sleeps_take_exactly_their_time() {
    when_paused(|| {
        for time in [Duration::from_millis(1), HOUR, 100 * YEAR] {
            let start = time::now();
            fiber::sleep(time);
            assert_eq!(time::now() - start, time);
        }
    });
}

#[test]
fn timeouts_fire_at_their_deadline() {
    when_paused(|| {
        let start = time::now();
        assert_eq!(fiber::timeout(HOUR, wait_forever), Err(Elapsed));
        assert_eq!(time::timeout(HOUR, time::sleep(YEAR)).blocking_get(), Err(Elapsed));
        assert_eq!(fiber::timeout(YEAR, || fiber::sleep(HOUR)), Ok(()));
        assert_eq!(time::now() - start, 3 * HOUR);
    });
}

#[test]
fn sleepers_wake_in_order() {
    when_paused(|| {
        let (start, woken) = (time::now(), Arc::new(Mutex::new(Vec::new())));
        let sleeper = |n: u32| {
            let woken = woken.clone();
            fiber::spawn(move || {
                fiber::sleep(HOUR * (n * 37 % 100));
                woken.lock().unwrap().push(time::now() - start);
            })
        };
        join_all((0..100).map(sleeper)).blocking_get().into_iter().for_each(Result::unwrap);
        assert_eq!(*woken.lock().unwrap(), (0..100).map(|n| HOUR * n).collect::<Vec<_>>());
    });
}

#[test]
fn time_stands_still_while_anything_runs() {
    when_paused(|| {
        let start = time::now();
        let _sleeper = task::spawn(time::sleep(HOUR)).cancel_on_drop();
        let work = || thread::sleep(Duration::from_millis(10));
        work();
        fiber::unblock(work);
        fiber::spawn(work).join().unwrap();
        (0..100).for_each(|_| fiber::yield_now());
        assert_eq!(time::now(), start);
    });
}

#[test]
fn a_blocking_job_sleeps_by_the_same_clock() {
    when_paused(|| {
        let start = time::now();
        fiber::unblock(|| fiber::sleep(HOUR));
        assert_eq!(time::now() - start, HOUR);
    });
}

#[test]
fn an_interval_skips_the_ticks_that_it_missed() {
    when_paused(|| {
        let (start, mut interval) = (time::now(), time::interval(2 * HOUR));
        let mut tick = || (interval.tick().blocking_get() - start, time::now() - start);
        assert_eq!([tick(), tick()], [(Duration::ZERO, Duration::ZERO), (2 * HOUR, 2 * HOUR)]);
        fiber::sleep(7 * HOUR);
        assert_eq!([tick(), tick()], [(4 * HOUR, 9 * HOUR), (10 * HOUR, 10 * HOUR)]);
    });
}

#[test]
fn a_shutdown_skips_the_sleeps_of_destructors() {
    with_deadline(|| {
        let runtime = Runtime::builder().start_paused(true).build().unwrap();
        let job = runtime.spawn_fiber(|| {
            let _slow = on_drop(|| fiber::sleep(YEAR));
            wait_forever();
        });
        until_waiting(runtime.handle(), &job);
        assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
    });
}
