//! `Condvar`.

use std::sync::Arc;
use std::time::Instant;

use fiber_bridge::fiber;
use fiber_bridge::sync::{Condvar, Mutex};
use integration_tests::DEADLINE;

use crate::callers::{MOMENT, let_others_run, on_one_worker};
use crate::stepped::Stepped;

#[test]
fn notify_one_goes_in_order_and_notify_all_takes_the_rest() {
    let (mutex, condvar) = (Mutex::new(()), Condvar::new());
    assert!(!condvar.notify_one());
    let [first, second, third] =
        [(); 3].map(|()| Stepped::waiting(condvar.wait_async(mutex.lock())));
    assert!(condvar.notify_one());
    assert!(!second.is_woken());
    drop(first.finish());
    assert_eq!(condvar.notify_all(), 2);
    drop(second.finish());
    drop(third.finish());
}

#[test]
fn a_dropped_waiter_passes_its_notification_on() {
    for dropped_while_relocking in [false, true] {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        let [mut first, second] =
            [(); 2].map(|()| Stepped::waiting(condvar.wait_async(mutex.lock())));
        let guard = mutex.lock();
        condvar.notify_one();
        if dropped_while_relocking {
            assert!(first.poll().is_none());
        }
        drop((first, guard));
        drop(second.finish());
    }
}

#[test]
fn a_cancelled_wait_unwinds_with_the_mutex_held() {
    on_one_worker(|| {
        let mutex = Arc::new(Mutex::new(0));
        let waiter = fiber::spawn({
            let mutex = mutex.clone();
            move || {
                let mut guard = mutex.lock();
                let wait = std::panic::AssertUnwindSafe(|| Condvar::new().wait(&mut guard));
                assert!(std::panic::catch_unwind(wait).is_err());
                assert!(mutex.is_locked());
                *guard
            }
        });
        let_others_run();
        let mut guard = mutex.lock();
        waiter.cancel();
        let_others_run();
        assert!(!waiter.is_finished());
        *guard = 7;
        drop(guard);
        assert_eq!(waiter.join().unwrap(), 7);
        assert!(!mutex.is_locked());
    });
}

#[test]
fn timed_waits_say_how_they_ended() {
    on_one_worker(|| {
        let shared = Arc::new((Mutex::new(false), Condvar::new()));
        let (mutex, condvar) = &*shared.clone();
        let start = Instant::now();
        let mut guard = mutex.lock();
        assert!(condvar.wait_for(&mut guard, MOMENT).timed_out());
        assert!(condvar.wait_until(&mut guard, start).timed_out());
        let unset = |set: &mut bool| !*set;
        assert!(condvar.wait_while_for(&mut guard, unset, MOMENT).timed_out());
        let (guard, result) = fiber::block_on(condvar.wait_for_async(guard, MOMENT));
        assert!(result.timed_out() && start.elapsed() >= 3 * MOMENT);
        let (mut guard, result) =
            fiber::block_on(condvar.wait_while_for_async(guard, unset, MOMENT));
        assert!(result.timed_out() && start.elapsed() >= 4 * MOMENT);
        assert!(!condvar.notify_one(), "a waiter was left behind");

        fiber::spawn(move || {
            *shared.0.lock() = true;
            shared.1.notify_one();
        });
        assert!(!condvar.wait_for(&mut guard, DEADLINE).timed_out());
        assert!(*guard);
    });
}

#[test]
fn it_refuses_a_second_mutex_only_while_the_first_has_waiters() {
    let (changed, first, second) = (Condvar::new(), Mutex::new(()), Mutex::new(()));
    let waiter = Stepped::waiting(changed.wait_async(first.lock()));
    let mut guard = second.lock();
    let wait = std::panic::AssertUnwindSafe(|| changed.wait(&mut guard));
    assert!(std::panic::catch_unwind(wait).is_err());
    assert!(changed.notify_one());
    assert!(changed.wait_for(&mut guard, MOMENT).timed_out());
    drop(waiter.run());
}

#[test]
fn a_conditional_wait_that_is_already_late_unlocks_once_and_looks_again() {
    on_one_worker(|| {
        let (looks, condvar, late) = (Mutex::new(0), Condvar::new(), Instant::now());
        for (needed, timed_out) in [(2, false), (3, true)] {
            let too_few = |looks: &mut u32| {
                *looks += 1;
                *looks < needed
            };
            let mut guard = looks.lock();
            let result = condvar.wait_while_until(&mut guard, too_few, late);
            assert_eq!((std::mem::take(&mut *guard), result.timed_out()), (2, timed_out));
            let (mut guard, result) =
                fiber::block_on(condvar.wait_while_until_async(guard, too_few, late));
            assert_eq!((std::mem::take(&mut *guard), result.timed_out()), (2, timed_out));
        }

        let shared = Arc::new(Mutex::new(false));
        let (mut guard, setter) = (shared.lock(), shared.clone());
        fiber::spawn(move || *setter.lock() = true);
        while condvar.wait_while_until(&mut guard, |set| !*set, late).timed_out() {
            fiber::yield_now();
            assert!(late.elapsed() < DEADLINE / 2, "the setter never got the mutex");
        }
    });
}

#[test]
#[should_panic(expected = "more than one mutex")]
fn the_panic_for_a_second_mutex_names_the_cause() {
    let (first, second, condvar) = (Mutex::new(()), Mutex::new(()), Condvar::new());
    let _waiter = Stepped::waiting(condvar.wait_async(first.lock()));
    condvar.wait_for(&mut second.lock(), MOMENT);
}
