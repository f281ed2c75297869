//! No job that is always ready keeps another from its turn.

use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fiber_bridge::{BlockingGet, Promise, fiber, task, time};
use integration_tests::probe::{Count, runtime};
use integration_tests::{Host, with_deadline};

/// Steps that never have to wait for anything outside the worker.
const HOGS: [fn(); 7] = [
    fiber::yield_now,
    || fiber::block_on(ready(())),
    || fiber::sleep(Duration::ZERO),
    || fiber::park_timeout(Duration::ZERO),
    || fiber::spawn(|| ()).join().unwrap(),
    || fiber::run(|| ()).blocking_get(),
    || {
        let (promise, future) = Promise::pair();
        promise.set_value(());
        future.blocking_get().unwrap();
    },
];

#[test]
fn timers_new_jobs_and_cancellation_get_past_a_hog() {
    for hog in HOGS {
        with_deadline(move || {
            let (runtime, steps) = (runtime(1), Count::new());
            let counted = steps.clone();
            let hogger = runtime.spawn_fiber(move || {
                loop {
                    hog();
                    counted.bump();
                }
            });
            steps.reaches(1);
            runtime.spawn_fiber(|| fiber::sleep(Duration::from_millis(10))).join().unwrap();
            hogger.cancel();
            assert!(hogger.join().is_err_and(|error| error.is_cancelled()));
        });
    }
}

/// It counts the hog's steps after the timer is due, which the machine's load cannot stretch.
#[test]
fn a_due_timer_waits_for_only_a_few_turns_of_a_hog() {
    fn overdue_steps() -> usize {
        let (runtime, overdue) = (runtime(1), Count::new());
        let (deadline, counted) = (time::now() + Duration::from_millis(10), overdue.clone());
        let timer = runtime.spawn(async move {
            time::sleep_until(deadline).await;
            overdue.get()
        });
        runtime.spawn(async move {
            loop {
                time::sleep(Duration::ZERO).await;
                if time::now() > deadline + Duration::from_millis(2) {
                    counted.bump();
                }
            }
        });
        timer.join().unwrap()
    }
    // The watchdog may fire the timer for a preempted worker, and then be preempted itself.
    with_deadline(|| assert!((0..5).any(|_| overdue_steps() <= 1024)));
}

#[test]
fn a_hog_yields_to_a_foreign_executor() {
    for hog in [HOGS[0], HOGS[1], HOGS[2], HOGS[3], HOGS[6]] {
        Host::Tokio.run(move || {
            let neighbour = tokio::spawn(async {});
            while !neighbour.is_finished() {
                hog();
            }
        });
    }
}

#[test]
fn a_chain_of_spawns_does_not_starve_an_older_job() {
    fn chain(stop: Count) {
        if stop.get() == 0 {
            fiber::spawn(|| chain(stop));
        }
    }
    with_deadline(|| {
        let (runtime, stop) = (runtime(1), Count::new());
        let older = runtime.spawn_fiber(move || {
            chain(stop.clone());
            fiber::yield_now();
            fiber::sleep(Duration::from_millis(1));
            stop.bump();
        });
        older.join().unwrap();
    });
}

#[test]
fn a_yield_lets_every_ready_job_run_once() {
    with_deadline(|| {
        let (runtime, order) = (runtime(1), Arc::new(Mutex::new(String::new())));
        let noted = order.clone();
        let root = runtime.spawn_fiber(move || {
            let take_turns = |name| {
                let order = noted.clone();
                async move {
                    for _ in 0..3 {
                        order.lock().unwrap().push(name);
                        task::yield_now().await;
                    }
                }
            };
            let tasks = ['a', 'b'].map(take_turns).map(task::spawn);
            tasks.into_iter().for_each(|job| job.join().unwrap());
            let fibers =
                ['c', 'd'].map(take_turns).map(|turns| fiber::spawn(|| turns.blocking_get()));
            fibers.into_iter().for_each(|job| job.join().unwrap());
        });
        root.join().unwrap();
        assert_eq!(*order.lock().unwrap(), "abababcdcdcd");
    });
}
