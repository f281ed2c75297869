//! Where jobs run, and how they move between workers.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, thread};

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, task, time};
use futures::task::SpawnExt;
use integration_tests::probe::{Count, message, runtime, until_waiting};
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

/// Each job holds its worker until all have started, so they must be on different ones.
#[test]
fn idle_workers_steal_tasks_and_unstarted_fibers() {
    with_deadline(|| {
        let (runtime, started) = (runtime(4), Count::new());
        let meet = move || {
            started.bump();
            started.reaches(4);
            fiber::current_worker().unwrap()
        };
        let root = runtime.spawn_fiber(move || {
            let fibers = [meet.clone(), meet.clone()].map(fiber::spawn);
            let tasks = [meet.clone(), meet].map(|meet| task::spawn(async move { meet() }));
            fibers.into_iter().chain(tasks).map(|job| job.join().unwrap()).collect::<HashSet<_>>()
        });
        assert_eq!(root.join().unwrap(), HashSet::from([0, 1, 2, 3]));
    });
}

#[test]
fn a_suspended_stack_never_changes_thread() {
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
        let runtime = Runtime::builder().name("placed").workers(3).build().unwrap();
        let place = |index| {
            let fiber = fiber::Builder::new().worker(index).spawn(|| {
                fiber::yield_now();
                (fiber::current_worker(), thread::current().name().unwrap().to_owned())
            });
            assert_eq!(fiber.unwrap().join().unwrap(), (Some(index), format!("placed-{index}")));
        };
        runtime.handle().enter(|| (0..3).for_each(place));
        runtime.spawn_fiber(move || (0..3).for_each(place)).join().unwrap();
    });
}

#[test]
fn local_jobs_share_their_spawners_thread() {
    with_deadline(|| {
        let runtime = runtime(4);
        let root = runtime.spawn_fiber(|| {
            let (home, steps) = (thread::current().id(), Rc::new(Cell::new(0)));
            let step = move |steps: &Cell<u32>| {
                assert_eq!(thread::current().id(), home);
                steps.set(steps.get() + 1);
            };
            let pair = |_| {
                let (in_fiber, in_task) = (steps.clone(), steps.clone());
                let fiber = fiber::spawn_local(move || {
                    fiber::sleep(Duration::from_millis(1));
                    step(&in_fiber);
                    in_fiber
                });
                let task = task::spawn_local(async move {
                    task::spawn_blocking(|| ()).await.unwrap();
                    step(&in_task);
                    in_task
                });
                [fiber, task]
            };
            let jobs: Vec<_> = (0..100).flat_map(pair).collect();
            jobs.into_iter().for_each(|job| drop(job.join().unwrap()));
            (steps.get(), Rc::strong_count(&steps))
        });
        assert_eq!(root.join().unwrap(), (200, 1));
    });
}

#[test]
fn spawn_local_panics_off_a_worker() {
    let fiber = panic::catch_unwind(|| fiber::spawn_local(|| ())).unwrap_err();
    let task = panic::catch_unwind(|| task::spawn_local(async {})).unwrap_err();
    for payload in [fiber, task] {
        assert!(message(payload).contains("not a worker"));
    }
}

#[test]
fn what_a_job_spawns_and_joins_stays_on_its_worker() {
    with_deadline(|| {
        let runtime = runtime(2);
        let root = runtime.spawn_fiber(|| {
            let home = fiber::current_worker();
            (0..2000)
                .filter(|_| fiber::spawn(fiber::current_worker).join().unwrap() == home)
                .count()
        });
        // One is stolen whenever the kernel preempts the worker at the wrong moment.
        let stayed = root.join().unwrap();
        assert!(stayed > 1500, "only {stayed} of 2000 stayed");
    });
}

/// A worker that the kernel keeps off its core is passed over, and catches up later.
#[test]
fn long_lived_fibers_from_one_spawner_spread_over_the_workers() {
    with_deadline(|| {
        let runtime = runtime(2);
        let acceptor = runtime.spawn_fiber(|| {
            let mut held = [0_usize; 2];
            for total in 1..=4000 {
                let (started, has_started) = Promise::pair();
                fiber::spawn(move || {
                    started.set_value(fiber::current_worker().unwrap());
                    fiber::park();
                });
                held[has_started.blocking_get().unwrap()] += 1;
                if total >= 400 && held[0].abs_diff(held[1]) <= total / 5 {
                    return;
                }
            }
            panic!("the workers hold {held:?}");
        });
        acceptor.join().unwrap();
    });
}

#[test]
fn a_migratable_fiber_leaves_a_worker_that_is_held() {
    #[inline(never)]
    fn here() -> (thread::ThreadId, usize) {
        (thread::current().id(), fiber::current_worker().unwrap())
    }
    fiber_bridge::fiber_local!(static HOPS: Cell<u32> = Cell::new(0));

    with_deadline(|| {
        let runtime = runtime(2);
        // SAFETY: the closure holds only `Send` values, and reads thread-locals through `here`.
        let builder = unsafe { fiber::Builder::new().migratable() };
        let hopper = builder.spawn_on(runtime.handle(), || {
            for _ in 0..20 {
                let (before, moved) = (here(), Count::new());
                let (me, has_moved) = (fiber::current(), moved.clone());
                let holder = fiber::Builder::new().worker(before.1).spawn(move || {
                    me.unpark();
                    has_moved.reaches(1);
                });
                fiber::park();
                let after = here();
                moved.bump();
                assert!(after.0 != before.0 && after.1 != before.1);
                HOPS.set(HOPS.get() + 1);
                holder.unwrap().join().unwrap();
            }
            HOPS.get()
        });
        assert_eq!(hopper.unwrap().join().unwrap(), 20);
    });
}

#[test]
fn a_task_is_free_to_move_again_after_block_on() {
    with_deadline(|| {
        let (runtime, first) = (runtime(2), Arc::new(Mutex::new(None)));
        let ((go, gate), noted) = (Promise::pair(), first.clone());
        let task = runtime.spawn(async move {
            fiber::block_on(time::sleep(Duration::from_millis(1)));
            *noted.lock().unwrap() = fiber::current_worker();
            gate.await.unwrap();
            fiber::current_worker()
        });
        integration_tests::eventually("it woke", || first.lock().unwrap().is_some());
        until_waiting(runtime.handle(), &task);
        let first = first.lock().unwrap().unwrap();
        let _held = integration_tests::probe::occupy(&runtime, first);
        go.set_value(());
        assert_eq!(task.join().unwrap(), Some(1 - first));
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
