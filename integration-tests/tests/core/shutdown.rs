//! `shutdown`, `drain`, and dropping a runtime.

use std::future::pending;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::runtime::{JobKind, JobState, WaitReason};
use fiber_bridge::{BlockingGet, BrokenPromise, Promise, Runtime, fiber, task, time};
use futures::FutureExt;
use integration_tests::probe::{
    Count, hold_back, hold_forever, occupy, on_drop, runtime, until_waiting, wait_forever,
};
use integration_tests::{
    DEADLINE, eventually, on_every_host, passes_in_child, process, with_deadline,
};

const MOMENT: Duration = Duration::from_millis(1);

on_every_host! {
    fn it_cancels_every_kind_of_job() {
        let (runtime, started, drops) = (runtime(2), Count::new(), Count::new());
        let job = || {
            let (starting, held) = (started.token(), drops.token());
            async move {
                let _held = held;
                drop(starting);
                time::sleep(Duration::from_secs(3600)).await;
            }
        };
        let [a, b, c] = [job(), job(), job()];
        let jobs = [
            runtime.spawn(job()),
            runtime.spawn(async { a.blocking_get() }),
            runtime.spawn_fiber(|| b.blocking_get()),
            runtime.spawn_blocking(|| c.blocking_get()),
        ];
        started.reaches(4);
        let report = runtime.shutdown(DEADLINE);
        assert_eq!((report.cancelled, report.remaining.len(), drops.get()), (4, 0, 4), "{report}");
        assert!(jobs.into_iter().all(|job| job.join().unwrap_err().is_cancelled()));
    }
}

#[test]
fn it_returns_at_its_deadline_and_lists_a_pool_job_that_never_ends() {
    with_deadline(|| {
        let (runtime, started) = (runtime(2), Count::new());
        let ((promise, future), (_keep, never)) = (Promise::<()>::pair(), mpsc::channel::<()>());
        let (getter, starting) = (thread::spawn(|| future.blocking_get()), started.token());
        let holder = runtime.spawn_fiber(|| hold_forever(promise).blocking_get());
        let endless = runtime.spawn_blocking(move || {
            drop(starting);
            never.recv()
        });
        until_waiting(runtime.handle(), &holder);
        started.reaches(1);

        let (start, limit) = (Instant::now(), 100 * MOMENT);
        let report = runtime.shutdown(limit);
        assert!(start.elapsed() >= limit);
        let listed = report.remaining.iter().find(|job| job.id == endless.id()).unwrap();
        assert_eq!((listed.kind, listed.state), (JobKind::Blocking, JobState::Running));
        assert_eq!(listed.spawned_at.file(), file!());
        assert_eq!(getter.join().unwrap(), Err(BrokenPromise));
    });
}

#[test]
fn it_lists_a_stuck_fiber_and_what_is_queued() {
    with_deadline(|| {
        let runtime = runtime(1);
        let held = (occupy(&runtime, 0), hold_back(&runtime));
        let queued = runtime.spawn(async {});
        let report = runtime.shutdown(MOMENT);
        let listed: Vec<_> =
            report.remaining.iter().map(|job| (job.name.as_deref(), job.state)).collect();
        assert_eq!(listed, [(Some("occupier"), JobState::Running), (None, JobState::Ready)]);
        drop(held);
        assert!(queued.join().unwrap_err().is_cancelled());
    });
}

#[test]
fn a_worker_stays_for_a_suspended_stack_and_exits_after_it() {
    let stderr = passes_in_child(|| {
        let before = (process::threads(), process::descriptors());
        let (runtime, (open, gate)) = (runtime(2), Promise::pair());
        let late = move || {
            fiber::shield(|| {
                let value = gate.blocking_get().unwrap();
                fiber::sleep(MOMENT);
                value
            })
        };
        let job = fiber::Builder::new().name("late").spawn_on(runtime.handle(), late).unwrap();
        let handle = runtime.handle().clone();
        until_waiting(&handle, &job);
        drop(runtime);
        until_waiting(&handle, &job);
        assert_eq!(handle.jobs()[0].state, JobState::Waiting(WaitReason::Promise));
        open.set_value(7);
        assert_eq!(job.join().unwrap(), 7);
        eventually("all was given back", || (process::threads(), process::descriptors()) == before);
    });
    assert!(stderr.contains("was dropped") && stderr.contains("\"late\""), "{stderr}");
}

#[test]
fn it_gives_back_threads_and_descriptors_while_handles_live() {
    passes_in_child(|| {
        let (threads, descriptors) = (process::threads(), process::descriptors());
        let mut kept = Vec::new();
        for round in 0..30 {
            let runtime = Runtime::builder().workers(3).use_caller(round % 2 == 0).build().unwrap();
            runtime.block_on(async { fiber::unblock(|| fiber::sleep(MOMENT)) });
            kept.push((runtime.handle().clone(), runtime.spawn_fiber(wait_forever)));
            assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
            assert_eq!(process::descriptors(), descriptors);
        }
        eventually("the threads exited", || process::threads() == threads);
    });
}

#[test]
fn the_timers_of_a_late_pool_job_start_no_other_runtime() {
    passes_in_child(|| {
        let (threads, runtime, (open, gate)) = (process::threads(), runtime(1), Promise::pair());
        let job = runtime.spawn_blocking(|| {
            fiber::shield(|| {
                gate.blocking_get().unwrap();
                fiber::sleep(MOMENT);
            });
        });
        until_waiting(runtime.handle(), &job);
        assert_eq!(runtime.shutdown(20 * MOMENT).remaining.len(), 1);
        open.set_value(());
        job.join().unwrap();
        eventually("the threads exited", || process::threads() == threads);
    });
}

#[test]
fn what_is_spawned_during_or_after_it_never_starts() {
    with_deadline(|| {
        let (runtime, (send, sent)) = (runtime(2), Promise::pair());
        let handle = runtime.handle().clone();
        let parent = runtime.spawn_fiber(|| {
            let _spawns =
                on_drop(|| send.set_value([fiber::spawn(|| ()), task::spawn_blocking(|| ())]));
            wait_forever();
        });
        until_waiting(&handle, &parent);
        assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
        let after =
            [handle.spawn(async {}), handle.spawn_fiber(|| ()), handle.spawn_blocking(|| ())];
        for job in sent.blocking_get().unwrap().into_iter().chain(after) {
            assert!(job.is_finished() && job.join().unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn no_job_is_lost_when_spawning_races_with_it() {
    with_deadline(|| {
        for round in 0..100 {
            let runtime = Runtime::builder().workers(2).use_caller(round % 4 == 0).build().unwrap();
            let (handle, spawned) = (runtime.handle().clone(), Count::new());
            let counted = spawned.clone();
            let spawner = thread::spawn(move || {
                let spawn = |n| match n % 3 {
                    0 => handle.spawn(pending()),
                    1 => handle.spawn_fiber(|| fiber::spawn(wait_forever).join().unwrap_or(())),
                    _ => handle.spawn_blocking(|| ()),
                };
                (0..100).inspect(|_| counted.bump()).map(spawn).collect::<Vec<_>>()
            });
            while spawned.get() < round {
                thread::yield_now();
            }
            runtime.shutdown(DEADLINE);
            for job in spawner.join().unwrap() {
                assert!(job.join().err().is_none_or(|error| error.is_cancelled()));
            }
        }
    });
}

#[test]
fn a_job_shuts_its_own_runtime_down() {
    with_deadline(|| {
        for on_pool in [false, true] {
            let runtime = runtime(1);
            let (handle, other) = (runtime.handle().clone(), runtime.spawn_fiber(wait_forever));
            until_waiting(&handle, &other);
            let stop = || runtime.shutdown(DEADLINE);
            let job = if on_pool { handle.spawn_blocking(stop) } else { handle.spawn_fiber(stop) };
            let report = job.join().unwrap();
            assert!(report.remaining.is_empty() && report.cancelled == 1, "{report}");
            assert!(other.join().unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn a_timer_outlives_the_runtime_that_held_it() {
    with_deadline(|| {
        let (runtime, mut sleep) = (runtime(1), time::sleep(200 * MOMENT));
        let (handle, deadline) = (runtime.handle().clone(), sleep.deadline().unwrap());
        handle.enter(|| (&mut sleep).now_or_never());
        let waiter = thread::spawn(move || handle.block_on(sleep));
        drop(runtime);
        waiter.join().unwrap();
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn drain_lets_jobs_finish_and_spawn() {
    fn relay(legs: u32, finished: Count) {
        fiber::sleep(MOMENT);
        match legs.checked_sub(1) {
            None => finished.bump(),
            Some(legs) if legs % 2 == 0 => drop(fiber::spawn(move || relay(legs, finished))),
            Some(legs) => drop(task::spawn_blocking(move || relay(legs, finished))),
        }
    }
    with_deadline(|| {
        let (runtime, finished) = (runtime(2), Count::new());
        let counted = finished.clone();
        runtime.spawn_fiber(|| relay(40, counted));
        let report = runtime.drain(Duration::MAX);
        assert_eq!((report.cancelled, report.is_clean(), finished.get()), (0, true, 1));
    });
}

#[test]
fn drain_cancels_what_outlasts_its_limit() {
    with_deadline(|| {
        let (runtime, start) = (runtime(1), Instant::now());
        let job = runtime.spawn_fiber(wait_forever);
        assert_eq!(runtime.drain(20 * MOMENT).cancelled, 1);
        assert!(job.join().unwrap_err().is_cancelled() && start.elapsed() >= 20 * MOMENT);
    });
}

#[test]
fn it_is_clean_only_if_no_work_was_cut_short_or_lost() {
    let stderr = passes_in_child(|| {
        let report = |prepare: fn(&Runtime)| {
            let runtime = Runtime::builder().workers(1).use_caller(true).build().unwrap();
            runtime.block_on(async { (prepare(&runtime), fiber_bridge::task::yield_now().await) });
            let report = runtime.shutdown(DEADLINE);
            (report.is_clean(), report.interrupted, report.lost)
        };
        assert_eq!(report(|runtime| drop(runtime.spawn_fiber(|| ()))), (true, 0, 0));
        assert_eq!(report(|runtime| drop(runtime.spawn_fiber(wait_forever))), (false, 1, 0));
        assert_eq!(
            report(|runtime| drop(runtime.spawn(std::future::pending::<()>()))),
            (false, 1, 0)
        );
        assert_eq!(report(|runtime| runtime.spawn_fiber(wait_forever).cancel()), (true, 0, 0));
        assert_eq!(report(|_| drop(fiber_bridge::time::every(DEADLINE, || ()))), (true, 0, 0));

        let unstarted = Runtime::builder().workers(1).use_caller(true).build().unwrap();
        let (handle, kept) = (unstarted.handle().clone(), unstarted.spawn_fiber(|| ()));
        (0..3).for_each(|_| drop(unstarted.spawn_fiber(|| ())));
        assert_eq!(unstarted.shutdown(DEADLINE).lost, 3);
        assert!(kept.join().unwrap_err().is_cancelled());
        assert_eq!(handle.metrics().lost, 3);
    });
    assert_eq!(stderr.matches("It never ran").count(), 1, "{stderr}");
}

#[test]
fn a_thread_locals_destructor_that_blocks_does_not_hold_it_up() {
    thread_local!(static KEPT: std::cell::Cell<Option<Box<dyn Send>>> = const { std::cell::Cell::new(None) });
    with_deadline(|| {
        let (runtime, (_open, gate)) = (runtime(1), std::sync::mpsc::channel::<()>());
        let blocks = on_drop(move || _ = gate.recv());
        runtime.spawn_blocking(|| KEPT.set(Some(Box::new(blocks)))).join().unwrap();
        assert!(runtime.shutdown(DEADLINE).is_clean());
    });
}
