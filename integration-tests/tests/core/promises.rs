//! A promise is set from any thread and read on any host.

use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::{BlockingGet, BrokenPromise, Promise, fiber, task};
use integration_tests::probe::{Count, hold_back, runtime, until_waiting};
use integration_tests::{on_every_host, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);

on_every_host! {
    fn rayon_sets_the_values() {
        let square = |n: u64| {
            let (promise, future) = Promise::pair();
            rayon::spawn(move || promise.set_value(n * n));
            future
        };
        let futures: Vec<_> = (0..200).map(square).collect();
        let squares = futures.into_iter().map(|future| future.blocking_get().unwrap());
        assert!(squares.eq((0..200).map(|n| n * n)));
    }

    fn a_dropped_promise_wakes_its_reader() {
        let ((promise, future), polls) = (Promise::<()>::pair(), Count::new());
        let polled = polls.clone();
        thread::spawn(move || {
            polled.reaches(1);
            drop(promise);
        });
        assert_eq!(polls.polls(future).blocking_get(), Err(BrokenPromise));
    }

    fn a_future_is_whole_after_a_timed_get() {
        let ((promise, mut future), start) = (Promise::pair(), Instant::now());
        assert_eq!(future.blocking_try_get(Duration::ZERO), None);
        assert_eq!(future.blocking_try_get(3 * MOMENT), None);
        assert!(start.elapsed() >= 3 * MOMENT);
        task::spawn(async { promise.set_value(7) });
        assert_eq!(future.blocking_try_get(Duration::MAX), Some(Ok(7)));
    }

    fn a_value_that_is_there_is_got_whatever_is_left_of_the_budget() {
        for n in 0..1000 {
            let (promise, mut future) = Promise::pair();
            promise.set_value(n);
            assert_eq!(future.blocking_try_get(Duration::ZERO), Some(Ok(n)));
        }
    }
}

#[test]
fn a_value_and_a_deadline_both_arrive_before_the_fiber_runs() {
    with_deadline(|| {
        let (runtime, (promise, mut future)) = (runtime(1), Promise::pair());
        let fiber = runtime.spawn_fiber(move || {
            let first = future.blocking_try_get(50 * MOMENT);
            let start = Instant::now();
            fiber::sleep(20 * MOMENT);
            assert!(start.elapsed() >= 20 * MOMENT);
            first.unwrap_or_else(|| future.blocking_get())
        });
        until_waiting(runtime.handle(), &fiber);
        let held = hold_back(&runtime);
        promise.set_value(7);
        thread::sleep(60 * MOMENT);
        drop(held);
        assert_eq!(fiber.join().unwrap(), Ok(7));
    });
}

#[test]
fn an_unread_value_is_dropped_once() {
    let drops = Count::new();
    let (promise, future) = Promise::pair();
    promise.set_value(drops.token());
    assert_eq!(drops.get(), 0);
    drop(future);
    let (promise, _) = Promise::pair();
    promise.set_value(drops.token());
    assert_eq!(drops.get(), 2);
}
