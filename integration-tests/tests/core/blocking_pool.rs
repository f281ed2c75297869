//! `spawn_blocking` and `fiber::unblock`.

use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;
use std::{panic, thread};

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, fs, net, task};
use integration_tests::probe::{Count, message, runtime, until_waiting};
use integration_tests::{DEADLINE, eventually, on_every_host, with_deadline};

use crate::panics::fail;

fn with_pool(threads: usize, keep_alive: Duration) -> Runtime {
    let builder = Runtime::builder().workers(1).max_blocking_threads(threads);
    builder.blocking_keep_alive(keep_alive).build().unwrap()
}

on_every_host! {
    fn unblock_borrows_and_runs_on_the_pool() {
        let mut text = String::from("on ");
        let borrowed: &str = fiber::unblock(|| {
            text.push_str(thread::current().name().unwrap());
            &text[3..]
        });
        assert_eq!(borrowed, "fiber-pool");
    }

    fn unblock_passes_a_panic_on() {
        let caught = panic::catch_unwind(|| fiber::unblock(|| fail("pool")));
        assert_eq!(message(caught.unwrap_err()), "pool");
    }
}

#[test]
fn unblock_leaves_the_worker_free() {
    with_deadline(|| {
        let (runtime, (sender, receiver)) = (runtime(1), mpsc::channel());
        let waiter = runtime.spawn_fiber(|| fiber::unblock(move || receiver.recv()));
        runtime.spawn_fiber(move || sender.send(7));
        assert_eq!(waiter.join().unwrap(), Ok(7));
    });
}

#[test]
fn unblock_is_waited_for_through_a_cancellation_and_a_shutdown() {
    with_deadline(|| {
        let (runtime, (open, gate)) = (runtime(1), Promise::pair());
        let job = runtime.spawn_fiber(|| {
            let mut buffer = 0;
            fiber::unblock(|| buffer = gate.blocking_get().unwrap());
            (buffer, fiber::is_cancelled())
        });
        until_waiting(runtime.handle(), &job);
        job.cancel();
        assert_eq!(runtime.shutdown(Duration::from_millis(20)).remaining.len(), 2);
        open.set_value(7);
        assert_eq!(job.join().unwrap(), (7, true));
    });
}

#[test]
fn unblock_nests_in_a_pool_of_one_and_outlives_the_pool() {
    with_deadline(|| {
        let runtime = with_pool(1, DEADLINE);
        let (handle, nested) =
            (runtime.handle().clone(), || fiber::unblock(|| fiber::unblock(|| 7)));
        assert_eq!(handle.enter(nested), 7);
        drop(runtime);
        assert_eq!(handle.enter(nested), 7);
    });
}

#[test]
fn it_grows_to_its_limit_and_shrinks_when_idle() {
    with_deadline(|| {
        let runtime = with_pool(4, Duration::from_millis(5));
        let threads = || runtime.handle().metrics().blocking_threads;
        for _ in 0..3 {
            let (started, open) = (Count::new(), Count::new());
            let job = |_| {
                let (started, open) = (started.clone(), open.clone());
                runtime.spawn_blocking(move || {
                    started.bump();
                    open.reaches(1);
                })
            };
            let jobs: Vec<_> = (0..20).map(job).collect();
            started.reaches(4);
            assert_eq!((threads(), started.get()), (4, 4));
            open.bump();
            jobs.into_iter().for_each(|job| job.join().unwrap());
            eventually("the pool emptied", || threads() == 0);
        }
    });
}

#[test]
fn a_job_that_arrives_as_a_thread_retires_is_run() {
    with_deadline(|| {
        let runtime = with_pool(1, Duration::from_micros(50));
        for n in 0..500 {
            assert_eq!(runtime.spawn_blocking(move || n).join().unwrap(), n);
            thread::sleep(Duration::from_micros(n % 100));
        }
    });
}

#[test]
fn cancellation_stops_a_queued_job_and_not_a_running_one() {
    with_deadline(|| {
        let (runtime, steps) = (with_pool(1, Duration::MAX), Count::new());
        let seen = steps.clone();
        let running = runtime.spawn_blocking(move || {
            seen.bump();
            seen.reaches(2);
        });
        let queued = runtime.handle().enter(|| task::spawn_blocking(|| fail("it ran")));
        steps.reaches(1);
        running.cancel();
        queued.cancel();
        steps.bump();
        running.join().unwrap();
        assert!(queued.join().is_err_and(|error| error.is_cancelled()));
    });
}

#[test]
fn a_trickle_of_jobs_does_not_keep_a_bursts_threads() {
    with_deadline(|| {
        let (runtime, all) =
            (with_pool(50, Duration::from_millis(200)), Arc::new(Barrier::new(50)));
        let meet = |all: Arc<Barrier>| runtime.spawn_blocking(move || all.wait());
        let burst: Vec<_> = vec![all; 50].into_iter().map(meet).collect();
        burst.into_iter().for_each(|job| _ = job.join().unwrap());
        eventually("the pool shrank", || {
            runtime.spawn_blocking(|| ()).join().unwrap();
            runtime.handle().metrics().blocking_threads <= 2
        });
    });
}

#[test]
fn a_full_pool_whose_jobs_wait_for_more_of_its_work_goes_on() {
    let waits: [fn() -> bool; 5] = [
        || task::spawn_blocking(|| task::spawn_blocking(|| true).join().unwrap()).join().unwrap(),
        || fiber::spawn(|| fiber::unblock(|| true)).join().unwrap(),
        || fs::metadata_async("/").blocking_get().unwrap().is_dir(),
        || net::lookup_host("localhost:1").is_ok(),
        || {
            let (sender, receiver) = mpsc::channel();
            task::spawn_blocking(move || sender.send(true));
            receiver.recv().unwrap()
        },
    ];
    with_deadline(move || {
        for (wait, threads) in waits.into_iter().flat_map(|wait| [(wait, 1), (wait, 2)]) {
            let runtime = with_pool(threads, DEADLINE);
            let jobs: Vec<_> = (0..4).map(|_| runtime.spawn_blocking(wait)).collect();
            assert!(jobs.into_iter().all(|job| job.join().unwrap()));
        }
    });
}
