//! No job that is always ready keeps another from its turn.

use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fiber_bridge::{BlockingGet, Handle, Promise, fiber, task, time};
use futures::FutureExt;
use integration_tests::probe::{Count, on_kernel_threads, runtime, until_waiting};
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
    fn overdue_steps(has_quick_turns: bool) -> usize {
        let (runtime, overdue) = (runtime(1), Count::new());
        let (deadline, counted) = (time::now() + Duration::from_millis(10), overdue.clone());
        let timer = runtime.spawn(async move {
            time::sleep_until(deadline).await;
            overdue.get()
        });
        runtime.spawn(async move {
            loop {
                // The watchdog notices long turns, so only quick ones show that the worker reads the clock.
                match has_quick_turns {
                    true => task::yield_now().await,
                    false => time::sleep(Duration::ZERO).await,
                }
                if time::now() > deadline + Duration::from_millis(2) {
                    counted.bump();
                }
            }
        });
        timer.join().unwrap()
    }
    // The watchdog may fire the timer for a preempted worker, and then be preempted itself.
    for has_quick_turns in [false, true] {
        with_deadline(move || assert!((0..5).any(|_| overdue_steps(has_quick_turns) <= 1024)));
    }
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
fn a_job_does_not_wait_for_the_whole_tree_of_a_sibling() {
    fn search(depth: u32, stop: Count) {
        if depth > 0 && stop.get() == 0 {
            let half = |stop| fiber::spawn(move || search(depth - 1, stop));
            [stop.clone(), stop].map(half).into_iter().for_each(|half| half.join().unwrap());
        }
    }
    for (children, searches, place) in [(2, 1, 1), (5, 5, 1), (5, 5, 3), (5, 5, 4), (300, 1, 1)] {
        with_deadline(move || {
            let (runtime, stop) = (runtime(1), Count::new());
            let child = move |index| {
                let stop = stop.clone();
                let depth = if index < searches { 60 } else { 0 };
                fiber::spawn(move || if index == place { stop.bump() } else { search(depth, stop) })
            };
            let parent = move || {
                let children: Vec<_> = (0..children).map(child).collect();
                children.into_iter().for_each(|child| child.join().unwrap());
            };
            runtime.spawn_fiber(parent).join().unwrap();
        });
    }
}

#[test]
fn a_due_timer_is_noticed_although_every_turn_hands_the_worker_over() {
    fn overdue_turns() -> usize {
        let (runtime, overdue) = (runtime(1), Count::new());
        let deadline = time::now() + Duration::from_millis(20);
        let timer = runtime.spawn(time::sleep_until(deadline).map({
            let overdue = overdue.clone();
            move |()| overdue.get()
        }));
        let hog = move || loop {
            if time::now() > deadline + Duration::from_millis(2) {
                overdue.bump();
            }
            fiber_bridge::interpose::hand_over();
            fiber::yield_now();
        };
        (0..8).for_each(|_| drop(runtime.spawn_fiber(hog.clone())));
        timer.join().unwrap()
    }
    // A thread that has fired the timer may be preempted before it has queued its job.
    with_deadline(|| assert!((0..5).any(|_| overdue_turns() <= 16)));
}

#[test]
fn many_clients_that_one_parent_awaits_all_start_in_the_first_rounds() {
    const CLIENTS: usize = 1000;
    with_deadline(|| {
        // A parent that loses its worker goes on spawning beside the first clients.
        static SPAWNED: AtomicUsize = AtomicUsize::new(0);
        let (runtime, started) = (runtime(1), Count::new());
        let client = |started: Count| async move {
            started.bump();
            let mut requests = 0;
            while started.get() < CLIENTS {
                futures::future::join_all((0..5).map(|_| task::spawn(async {}))).await;
                requests += usize::from(SPAWNED.load(SeqCst) == CLIENTS);
            }
            requests
        };
        let clients = vec![started; CLIENTS].into_iter().map(client).map(task::spawn);
        let clients = clients.inspect(|_| _ = SPAWNED.fetch_add(1, SeqCst));
        let served = runtime.spawn(async { futures::future::join_all(clients).await });
        let most = served.join().unwrap().into_iter().map(Result::unwrap).max();
        assert!(most <= Some(3), "one was served {most:?} times before the last had started");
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

#[test]
fn a_fiber_that_has_slept_passes_a_long_line() {
    const LINE: usize = 3000;
    with_deadline(|| {
        let (runtime, served) = (runtime(1), Count::new());
        let test = move || {
            let member = |_| {
                let ((waiting, waits), served) = (Promise::pair(), served.clone());
                fiber::spawn(move || {
                    waiting.set_value(fiber::current());
                    fiber::park();
                    let start = Instant::now();
                    while start.elapsed() < Duration::from_micros(20) {}
                    served.bump();
                });
                waits.blocking_get().unwrap()
            };
            let line: Vec<_> = (0..LINE).map(member).collect();
            line.iter().for_each(fiber::Fiber::unpark);
            fiber::sleep(Duration::from_millis(1));
            served.get()
        };
        let passed = runtime.spawn_fiber(test).join().unwrap();
        assert!(passed < LINE, "the sleeper went to the back");
    });
}

#[test]
fn a_tree_of_fibers_holds_few_stacks_although_its_workers_get_stuck() {
    static INNER: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    fn node(first: usize, leaves: usize) {
        if leaves == 1 {
            if first.is_multiple_of(5000) {
                std::thread::sleep(Duration::from_millis(30));
            }
            return;
        }
        MOST.fetch_max(INNER.fetch_add(1, SeqCst) + 1, SeqCst);
        let child = |n| fiber::spawn(move || node(first + n * leaves / 10, leaves / 10));
        (0..10).map(child).collect::<Vec<_>>().into_iter().for_each(|child| child.join().unwrap());
        INNER.fetch_sub(1, SeqCst);
    }
    // A busy machine leads to more steals and splits. Breadth first would hold them all.
    let (leaves, most) = if on_kernel_threads() { (10_000, 1000) } else { (100_000, 5000) };
    let runtime = runtime(2);
    with_deadline(move || runtime.spawn_fiber(move || node(0, leaves)).join().unwrap());
    assert!(MOST.load(SeqCst) < most, "{MOST:?} of {} inner nodes were there at once", leaves / 9);
}

#[test]
fn equal_clients_whose_requests_fan_out_are_served_equally() {
    const CLIENTS: usize = 200;
    with_deadline(|| {
        let (runtime, total) = (runtime(1), Count::new());
        let client = move |total: Count| {
            let request = || fiber::scope(|parts| (0..3).for_each(|_| drop(parts.spawn(|| ()))));
            let serve = move |_: &_| {
                (fiber::spawn(request).join().unwrap(), total.bump(), total.get() < 20 * CLIENTS).2
            };
            fiber::spawn(move || (0..).take_while(serve).count())
        };
        let clients = runtime
            .spawn_fiber(move || vec![total; CLIENTS].into_iter().map(client).collect::<Vec<_>>());
        let served: Vec<_> =
            clients.join().unwrap().into_iter().map(|client| client.join().unwrap()).collect();
        assert!(served.iter().all(|count| (10..=40).contains(count)), "{served:?}");
    });
}

#[test]
fn an_idle_worker_takes_a_started_fiber_from_behind_one_that_computes() {
    with_deadline(|| {
        let (runtime, has_run) = (runtime(2), Count::new());
        let compute_beside_woken = move || {
            let (seen, before) = (has_run.clone(), has_run.get());
            let (wake, woken) = Promise::pair();
            let sleeper = fiber::spawn(move || {
                (woken.blocking_get(), seen.bump(), fiber::current_worker()).2
            });
            until_waiting(&Handle::current(), &sleeper);
            let own = fiber::current_worker();
            wake.set_value(());
            while has_run.get() == before {}
            sleeper.join().unwrap() != own
        };
        // On a slow machine a hand-over may come first.
        let attempt = |_| runtime.spawn_fiber(compute_beside_woken.clone()).join().unwrap();
        assert!((0..20).any(attempt));
    });
}
