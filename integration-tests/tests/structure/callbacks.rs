//! The clock is paused, so times are exact.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::runtime::JobKind;
use fiber_bridge::{BlockingGet, Promise, Runtime, channel, fiber, fiber_local, test, time};
use integration_tests::DEADLINE;

use crate::{Drops, panic_message};

const SECOND: Duration = Duration::from_secs(1);

/// A callback that reports the whole seconds from now to each call, and then takes `busy`.
fn stopwatch(busy: Duration) -> (impl Fn() + Send + 'static, channel::Receiver<u64>) {
    let ((sender, receiver), start) = (channel::unbounded(), time::now());
    let callback = move || {
        sender.send((time::now() - start).as_secs()).unwrap();
        fiber::sleep(busy);
    };
    (callback, receiver)
}

#[test]
fn after_calls_once_in_a_fiber_with_inherited_locals() {
    fiber_local!(inherit static REQUEST: Cell<u32> = Cell::new(0));
    test::run_paused(|| {
        let ((promise, future), start) = (Promise::pair(), time::now());
        REQUEST.set(42);
        let report = || promise.set_value((fiber::current().kind(), REQUEST.get(), time::now()));
        let timer = time::after(30 * SECOND, report);
        assert!(timer.is_set());
        assert_eq!(future.blocking_get(), Ok((JobKind::Fiber, 42, start + 30 * SECOND)));
        assert_eq!((timer.is_set(), timer.reset(SECOND), timer.cancel()), (false, false, false));
    });
}

#[test]
fn cancel_drops_the_callback_uncalled() {
    test::run_paused(|| {
        let (callback, calls) = stopwatch(Duration::ZERO);
        let timer = time::after(5 * SECOND, callback);
        fiber::sleep(4 * SECOND);
        assert!(timer.cancel());
        assert_eq!(calls.iter().count(), 0);
    });
}

#[test]
fn reset_moves_a_timer_either_way() {
    test::run_paused(|| {
        for (delay, due) in [(10, 14), (0, 4)] {
            let (callback, calls) = stopwatch(Duration::ZERO);
            let timer = time::after(5 * SECOND, callback);
            fiber::sleep(4 * SECOND);
            assert!(timer.reset(delay * SECOND));
            assert_eq!(calls.iter().collect::<Vec<_>>(), [due]);
        }
    });
}

#[test]
fn every_keeps_its_schedule_until_reset_and_cancel() {
    test::run_paused(|| {
        let (callback, calls) = stopwatch(SECOND);
        let timer = time::every(3 * SECOND, callback);
        assert_eq!(calls.iter().take(3).collect::<Vec<_>>(), [3, 6, 9]);
        assert!(timer.reset(10 * SECOND));
        assert_eq!(calls.iter().take(2).collect::<Vec<_>>(), [19, 29]);
        assert!(timer.cancel());
        assert_eq!(calls.iter().count(), 0);
    });
}

#[test]
fn slow_calls_do_not_overlap() {
    test::run_paused(|| {
        let (callback, calls) = stopwatch(5 * SECOND);
        let timer = time::every(2 * SECOND, callback);
        assert_eq!(calls.iter().take(3).collect::<Vec<_>>(), [2, 7, 12]);
        timer.cancel();
    });
}

#[test]
fn weak_timers_stop_with_their_owner() {
    test::run_paused(|| {
        let drops = Drops::default();
        let (owner, (callback, calls)) = (Arc::new(drops.guard()), stopwatch(Duration::ZERO));
        let timer = time::every_weak(2 * SECOND, Arc::downgrade(&owner), move |_| callback());
        time::after_weak(9 * SECOND, Arc::downgrade(&owner), |_| panic!("its owner is gone"));
        fiber::sleep(5 * SECOND);
        drop(owner);
        assert_eq!(drops.count(), 1);
        fiber::sleep(5 * SECOND);
        assert_eq!((calls.iter().collect::<Vec<_>>(), timer.is_set()), (vec![2, 4], false));
    });
}

#[test]
fn a_panic_stops_the_timer_and_counts_as_unjoined() {
    let message = panic_message(|| {
        test::run_paused(|| {
            let timer = time::every(SECOND, || panic!("tick"));
            fiber::sleep(5 * SECOND);
            assert!(!timer.is_set());
        })
    });
    assert_eq!(message.matches("panicked: tick").count(), 1, "{message}");
}

#[test]
fn a_call_that_is_refused_a_fiber_comes_later() {
    test::run_with(Runtime::builder().start_paused(true).max_fibers(2), DEADLINE, || {
        fiber::spawn(|| fiber::sleep(5 * SECOND));
        let (callback, calls) = stopwatch(Duration::ZERO);
        time::after(SECOND, callback);
        assert_eq!(calls.recv(), Ok(5));
    });
}

#[test]
fn a_zero_period_is_named() {
    assert!(panic_message(|| time::every(Duration::ZERO, || ())).contains("period"));
}

/// In one, a hooked call would hold the worker's thread.
#[test]
fn a_callback_is_in_no_critical_section() {
    integration_tests::passes_in_child(|| {
        fiber_bridge::interpose::count_sections();
        let (promise, depth) = Promise::pair();
        time::after(Duration::ZERO, || {
            promise.set_value(fiber_bridge::interpose::critical_depth())
        });
        assert_eq!(depth.blocking_get(), Ok(0));
    });
}
