//! Where jobs run, and how they move between workers.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use fiber_bridge::{BlockingGet, Runtime, fiber, task};
use futures::task::SpawnExt;
use integration_tests::probe::{Count, runtime};
use integration_tests::{on_every_host, with_deadline};

on_every_host! {
    fn fibers_and_tasks_give_their_values() {
        let fibers: Vec<_> = (0..100).map(|n| fiber::spawn(move || n)).collect();
        let tasks: Vec<_> = (0..100).map(|n| task::spawn(async move { n })).collect();
        for jobs in [fibers, tasks] {
            assert!(jobs.into_iter().map(|job| job.join().unwrap()).eq(0..100));
        }
    }

    fn a_tree_of_fibers_and_tasks_adds_up() {
        fn leaves(depth: u32) -> u32 {
            if depth == 0 {
                return 1;
            }
            let left = fiber::spawn(move || leaves(depth - 1));
            let right = task::spawn(async move { leaves(depth - 1) });
            left.join().unwrap() + right.join().unwrap()
        }
        assert_eq!(leaves(9), 512);
    }
}

#[test]
fn many_threads_spawn_at_once() {
    with_deadline(|| {
        let (runtime, ran) = (runtime(4), Count::new());
        let spawn = |n| {
            let token = ran.token();
            match n % 2 {
                0 => runtime.spawn_fiber(move || drop(token)),
                _ => runtime.spawn(async move { drop(token) }),
            }
        };
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| {
                    let jobs: Vec<_> = (0..1000).map(spawn).collect();
                    jobs.into_iter().for_each(|job| job.join().unwrap());
                });
            }
        });
        assert_eq!(ran.get(), 4000);
    });
}

#[test]
fn a_job_that_arrives_as_the_workers_fall_asleep_is_run() {
    with_deadline(|| {
        let runtime = runtime(3);
        for n in 0..1000_u64 {
            assert_eq!(runtime.spawn(async move { n }).join().unwrap(), n);
            thread::sleep(Duration::from_micros(n % 200));
        }
    });
}

/// Each job computes until all have started.
#[test]
fn idle_workers_steal_tasks_and_unstarted_fibers() {
    with_deadline(|| {
        let (runtime, started) = (runtime(4), Count::new());
        let meet = move || {
            started.bump();
            while started.get() < 4 {
                thread::yield_now();
            }
            fiber::current_worker().unwrap()
        };
        let root = runtime.spawn_fiber(move || {
            let fibers = [meet.clone(), meet.clone()].map(fiber::spawn);
            let tasks = [meet.clone(), meet].map(|meet| task::spawn(async move { meet() }));
            fibers.into_iter().chain(tasks).map(|job| job.join().unwrap()).collect::<HashSet<_>>()
        });
        assert!(root.join().unwrap().len() > 1);
    });
}

#[test]
fn a_job_is_one_thread_across_its_waits() {
    fn wait_in_every_way() {
        let home = thread::current().id();
        for round in 0..30 {
            match round % 4 {
                0 => fiber::yield_now(),
                1 => fiber::sleep(Duration::from_micros(100)),
                2 => task::spawn(async {}).join().unwrap(),
                _ => fiber::unblock(|| ()),
            }
            assert_eq!(thread::current().id(), home);
        }
    }
    with_deadline(|| {
        let runtime = runtime(4);
        let pair = |_| {
            [runtime.spawn_fiber(wait_in_every_way), runtime.spawn(async { wait_in_every_way() })]
        };
        let jobs: Vec<_> = (0..50).flat_map(pair).collect();
        jobs.into_iter().for_each(|job| job.join().unwrap());
    });
}

#[test]
fn a_fiber_runs_on_the_worker_that_it_asks_for() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(3).build().unwrap();
        let place = |index| {
            let fiber = fiber::Builder::new().worker(index).spawn(|| {
                fiber::yield_now();
                fiber::current_worker()
            });
            assert_eq!(fiber.unwrap().join().unwrap(), Some(index));
        };
        runtime.handle().enter(|| (0..3).for_each(place));
        runtime.spawn_fiber(move || (0..3).for_each(place)).join().unwrap();
    });
}

#[test]
fn what_a_job_spawns_and_joins_stays_on_its_worker() {
    with_deadline(|| {
        let runtime = runtime(2);
        let root = runtime.spawn_fiber(|| {
            let stays = |_: &u32| {
                fiber::current_worker() == fiber::spawn(fiber::current_worker).join().unwrap()
            };
            (0..2000).filter(stays).count()
        });
        // One is stolen whenever the kernel preempts the worker at the wrong moment.
        let stayed = root.join().unwrap();
        assert!(stayed > 1500, "only {stayed} of 2000 stayed");
    });
}

#[test]
fn a_started_fiber_leaves_a_busy_worker_and_stays_the_same_thread() {
    thread_local!(static HOPS: Cell<u32> = const { Cell::new(0) });

    with_deadline(|| {
        let runtime = runtime(2);
        let hopper = runtime.spawn_fiber(|| {
            let (identity, hops) = (thread::current().id(), Rc::new(HOPS.get()));
            while HOPS.get() < *hops + 20 {
                let (before, moved) = (fiber::current_worker().unwrap(), Count::new());
                let (me, has_moved) = (fiber::current(), moved.clone());
                let spinner = fiber::Builder::new().worker(before).spawn(move || {
                    me.unpark();
                    while has_moved.get() == 0 {}
                });
                fiber::park();
                HOPS.set(HOPS.get() + u32::from(fiber::current_worker() != Some(before)));
                moved.bump();
                assert_eq!(thread::current().id(), identity);
                spinner.unwrap().join().unwrap();
            }
        });
        hopper.join().unwrap();
    });
}

#[test]
fn a_handle_is_a_futures_spawner_until_shutdown() {
    with_deadline(|| {
        let runtime = runtime(1);
        let handle = runtime.handle().clone();
        assert_eq!(handle.spawn_with_handle(async { 7 }).unwrap().blocking_get(), 7);
        drop(runtime);
        assert!(SpawnExt::spawn(&handle, async {}).unwrap_err().is_shutdown());
    });
}
