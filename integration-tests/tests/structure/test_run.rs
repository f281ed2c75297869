use std::time::Duration;

use fiber_bridge::{Handle, Runtime, fiber, task, test};

use crate::{Drops, panic_message};

#[test]
fn it_returns_the_value_and_ends_what_is_left() {
    let drops = Drops::default();
    let guard = drops.guard();
    let name = test::run(|| {
        fiber::spawn(move || (fiber::sleep(Duration::MAX), guard));
        Handle::current().name().to_owned()
    });
    assert_eq!((name.as_str(), drops.count()), ("test", 1));
}

#[test]
fn the_tests_own_panic_is_passed_on() {
    assert_eq!(panic_message(|| test::run(|| panic!("own"))), "own");
}

#[test]
fn only_a_panic_that_nobody_joined_fails_it() {
    test::run(|| assert!(fiber::spawn(|| panic!("joined")).join().is_err()));
    let message = panic_message(|| {
        test::run_paused(|| {
            fiber::spawn(|| panic!("in a fiber"));
            task::spawn(async { panic!("in a task") });
            fiber::sleep(Duration::from_secs(1));
        })
    });
    for expected in ["nobody joined", "in a fiber", "in a task", "test_run.rs"] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_hang_fails_with_what_is_waiting() {
    let hang = || {
        let stuck = fiber::Builder::new().name("forgotten").spawn(fiber::park).unwrap();
        stuck.join().unwrap();
    };
    // On a loaded machine, the deadline may pass before the test has got that far.
    let attempt = |millis| {
        let settings = Runtime::builder().start_paused(true);
        panic_message(|| test::run_with(settings, Duration::from_millis(millis), hang))
    };
    let waits = |message: &String| message.contains("waiting for unpark");
    let message = [100, 2_000, 30_000].into_iter().map(attempt).find(waits).unwrap();
    assert!(message.contains("has not ended after") && message.contains("\"forgotten\""));
}
