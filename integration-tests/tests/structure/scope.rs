use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{hint, mem};

use fiber_bridge::sync::Latch;
use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, test};
use integration_tests::{DEADLINE, on_every_host, with_deadline};

use crate::{Drops, panic_message};

/// Waits for ever once it has said so, and takes a while to clean up when it is cancelled.
fn linger(started: &Latch, drops: &Drops) {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            fiber::shield(|| fiber::sleep(Duration::from_millis(5)));
        }
    }
    let _held = (Slow, drops.guard());
    started.count_down();
    fiber::sleep(Duration::MAX);
}

on_every_host! {
    fn children_borrow_and_have_ended_on_return() {
        let mut cells = [0; 100];
        fiber::scope(|scope| {
            for (index, cell) in cells.iter_mut().enumerate() {
                scope.spawn(move || {
                    fiber::sleep(Duration::from_millis(1));
                    *cell = index;
                });
            }
        });
        assert!(cells.into_iter().eq(0..100));
    }

    fn children_spawn_and_join_each_other() {
        let (text, late) = (String::from("borrowed"), AtomicUsize::new(0));
        let length = fiber::scope(|scope| {
            let first = scope.spawn(|| text.as_str());
            scope.spawn(|| _ = scope.spawn(|| late.store(1, SeqCst)));
            scope.spawn(|| first.join().unwrap().len()).join().unwrap()
        });
        assert_eq!((length, late.into_inner()), (8, 1));
    }

    fn a_panic_in_the_body_cancels_the_children_and_waits() {
        let (started, drops) = (Latch::new(3), Drops::default());
        let message = panic_message(|| {
            fiber::scope(|scope| {
                (0..3).for_each(|_| _ = scope.spawn(|| linger(&started, &drops)));
                started.wait();
                panic!("the body");
            })
        });
        assert_eq!((message.as_str(), drops.count()), ("the body", 3));
    }

    fn a_timeout_reaches_the_children() {
        let (started, drops) = (Latch::new(2), Drops::default());
        let result = fiber::timeout(Duration::from_millis(1), || {
            fiber::scope(|scope| {
                (0..2).for_each(|_| _ = scope.spawn(|| linger(&started, &drops)));
                fiber::shield(|| started.wait());
            });
            unreachable!("the scope returned although its work was cut short");
        });
        assert_eq!((result, drops.count()), (Err(fiber::Elapsed), 2));
    }

    fn only_an_unjoined_panic_is_the_scopes() {
        fiber::scope(|scope| assert!(scope.spawn(|| panic!("seen")).join().unwrap_err().is_panic()));
        let finished = AtomicUsize::new(0);
        let message = panic_message(|| {
            fiber::scope(|scope| {
                scope.spawn(|| panic!("unseen"));
                // Enough that the handles of the first are gathered on the way.
                for _ in 0..200 {
                    scope.spawn(|| finished.fetch_add(1, SeqCst));
                    fiber::yield_now();
                }
            })
        });
        assert_eq!((message.as_str(), finished.into_inner()), ("unseen", 200));
    }

    fn a_forgotten_handle_is_still_waited_for() {
        let mut done = false;
        fiber::scope(|scope| {
            mem::forget(scope.spawn(|| {
                fiber::sleep(Duration::from_millis(2));
                done = true;
            }))
        });
        assert!(done);
    }

    fn unjoined_results_are_dropped_inside_the_scope() {
        let drops = Drops::default();
        fiber::scope(|scope| (0..50).for_each(|_| _ = scope.spawn(|| drops.guard())));
        assert_eq!(drops.count(), 50);
    }

    fn one_child_can_be_cancelled_alone() {
        let sum = fiber::scope(|scope| {
            scope.spawn(|| fiber::sleep(Duration::MAX)).cancel();
            scope.spawn(|| 7).join().unwrap()
        });
        assert_eq!(sum, 7);
    }
}

#[test]
fn children_run_in_parallel() {
    test::run_with(Runtime::builder().workers(2), DEADLINE, || {
        let arrived = AtomicUsize::new(0);
        let meet = || {
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < 2 {
                hint::spin_loop();
            }
        };
        fiber::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(meet)));
    });
}

#[test]
fn cancelling_the_parent_reaches_grandchildren() {
    test::run(|| {
        let ((ready, is_ready), drops) = (Promise::pair(), Drops::default());
        let theirs = drops.clone();
        let parent = fiber::spawn(move || {
            let started = Latch::new(1);
            fiber::scope(|outer| {
                outer.spawn(|| fiber::scope(|inner| _ = inner.spawn(|| linger(&started, &theirs))));
                started.wait();
                ready.set_value(());
            });
        });
        is_ready.blocking_get().unwrap();
        parent.cancel();
        assert!(parent.join().unwrap_err().is_cancelled());
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_refused_child_is_not_lost_in_silence() {
    let message = with_deadline(|| {
        let runtime = Runtime::builder().max_fibers(1).build().unwrap();
        let parent = || panic_message(|| fiber::scope(|scope| _ = scope.spawn(|| ())));
        runtime.spawn_fiber(parent).join().unwrap()
    });
    assert!(message.contains("max_fibers"), "{message}");
}

#[test]
fn a_builder_spawns_into_a_scope() {
    test::run_with(Runtime::builder().workers(2), DEADLINE, || {
        let name = String::from("scoped");
        let seen = fiber::scope(|scope| {
            let check = || (fiber::current().name() == Some(&name), fiber::current_worker());
            let child = fiber::Builder::new().name(&name).worker(1).spawn_scoped(scope, check);
            child.unwrap().join().unwrap()
        });
        assert_eq!(seen, (true, Some(1)));
    });
}
