//! A job that blocks in a way that the library cannot see holds up no other.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{hint, thread};

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, net, task, time};
use integration_tests::probe::{Count, kernel_thread, occupy, on_kernel_threads, runtime};
use integration_tests::{eventually, kernel, passes_in_child, process, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);

/// Runs two closures that wait for each other: on threads, as fibers and as tasks of one worker.
fn right_on_threads_and_fibers<A, B>(make: fn() -> (A, B))
where
    A: FnOnce() + Send + 'static,
    B: FnOnce() + Send + 'static,
{
    with_deadline(move || {
        let (first, second) = make();
        [thread::spawn(first), thread::spawn(second)]
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        let runtime = runtime(1);
        let (first, second) = make();
        [runtime.spawn_fiber(first), runtime.spawn_fiber(second)]
            .into_iter()
            .for_each(|job| job.join().unwrap());
        let (first, second) = make();
        let tasks = [runtime.spawn(async { first() }), runtime.spawn(async { second() })];
        tasks.into_iter().for_each(|job| job.join().unwrap());
    });
}

#[test]
fn a_std_mutex_can_be_held_across_a_wait() {
    right_on_threads_and_fibers(|| {
        let lock = Arc::new(Mutex::new(0));
        let add = move || {
            let mut count = lock.lock().unwrap();
            let before = *count;
            fiber::sleep(5 * MOMENT);
            *count = before + 1;
        };
        (add.clone(), add)
    });
}

#[test]
fn a_once_lock_can_wait_while_it_is_filled() {
    right_on_threads_and_fibers(|| {
        let cell = Arc::new(OnceLock::new());
        let get = move || assert_eq!(cell.get_or_init(|| (fiber::sleep(5 * MOMENT), 7)).1, 7);
        (get.clone(), get)
    });
}

#[test]
fn std_channels_and_sockets_block_only_their_callers() {
    right_on_threads_and_fibers(|| {
        let ((ask, asked), (mut near, mut far)) = (mpsc::channel(), UnixStream::pair().unwrap());
        let first = move || {
            (0..10).for_each(|n| near.write_all(&[asked.recv().map(|()| n).unwrap()]).unwrap())
        };
        let second = move || {
            (0..10).for_each(|_| far.read_exact(&mut [ask.send(()).map(|()| 0).unwrap()]).unwrap())
        };
        (first, second)
    });
}

#[test]
fn a_queue_of_jobs_that_each_sleep_briefly_is_served_by_several_threads() {
    with_deadline(|| {
        let (runtime, asleep) = (runtime(1), Arc::new(AtomicUsize::new(0)));
        let nap = |_| {
            let asleep = asleep.clone();
            runtime.spawn_fiber(move || {
                let others = asleep.fetch_add(1, SeqCst);
                thread::sleep(Duration::from_micros(300));
                asleep.fetch_sub(1, SeqCst);
                others
            })
        };
        eventually("three slept at once", || {
            let naps: Vec<_> = (0..200).map(nap).collect();
            naps.into_iter().map(|nap| nap.join().unwrap()).max() >= Some(2)
        });
    });
}

#[test]
fn a_spin_wait_ends() {
    right_on_threads_and_fibers(|| {
        let steps = Count::new();
        let meet = move || {
            steps.bump();
            while steps.get() < 2 {
                hint::spin_loop();
            }
        };
        (meet.clone(), meet)
    });
}

#[test]
fn a_held_workers_timers_sockets_and_bound_fibers_go_on() {
    with_deadline(|| {
        let (runtime, (mut near, mut far)) = (runtime(1), net::UnixStream::pair().unwrap());
        let (started, has_started) = Promise::pair();
        let reader = fiber::Builder::new().worker(0).spawn_on(runtime.handle(), move || {
            started.set_value(());
            near.read_exact(&mut [0]).unwrap();
            fiber::sleep(MOMENT);
            fiber::current_worker()
        });
        has_started.blocking_get().unwrap();
        let _held = occupy(&runtime, 0);
        far.write_all(&[1]).unwrap();
        assert_eq!(reader.unwrap().join().unwrap(), Some(0));
        eventually("the worker was handed over", || runtime.handle().metrics().hand_overs > 0);
    });
}

#[test]
fn a_job_that_has_lost_its_worker_still_spawns_and_wakes() {
    with_deadline(|| {
        let runtime = runtime(1);
        let job = runtime.spawn_fiber(|| {
            for _ in 0..200 {
                let (answer, answered) = mpsc::channel();
                task::spawn(async move {
                    time::sleep(Duration::ZERO).await;
                    answer.send(())
                });
                answered.recv().unwrap();
            }
        });
        job.join().unwrap();
    });
}

#[test]
fn more_jobs_block_than_the_blocking_pool_has_threads_and_the_spares_retire() {
    const JOBS: usize = 700;
    passes_in_child(|| {
        let runtime = Runtime::builder().workers(2).max_blocking_threads(4).build().unwrap();
        let (before, all) = (process::threads(), Arc::new(Barrier::new(JOBS)));
        let meet = |all: Arc<Barrier>| runtime.spawn_fiber(move || all.wait().is_leader());
        let jobs: Vec<_> = (0..JOBS).map(|_| meet(all.clone())).collect();
        assert_eq!(jobs.into_iter().filter_map(|job| job.join().unwrap().then_some(())).count(), 1);
        eventually("the spares retired", || process::threads() <= before + 12);
    });
}

#[test]
fn a_batch_that_computes_does_not_become_a_thread_each() {
    static MOST: Mutex<(usize, usize)> = Mutex::new((0, 0));
    fn change(by: isize) {
        let mut counts = MOST.try_lock();
        while counts.is_err() {
            counts = MOST.try_lock();
        }
        let (now, most) = &mut *counts.unwrap();
        *now = now.strict_add_signed(by);
        *most = (*most).max(*now);
    }
    with_deadline(|| {
        let runtime = runtime(1);
        let compute = || {
            change(1);
            let start = Instant::now();
            while start.elapsed() < 40 * MOMENT {}
            change(-1);
        };
        let jobs: Vec<_> = (0..40).map(|_| runtime.spawn_fiber(compute)).collect();
        jobs.into_iter().for_each(|job| job.join().unwrap());
    });
    assert!(MOST.lock().unwrap().1 <= 4, "{MOST:?}");
}

#[test]
fn jobs_that_wait_through_the_library_need_no_threads_unless_carriers_are_threads() {
    passes_in_child(|| {
        let (runtime, started) = (runtime(2), Count::new());
        let park = |started: Count| runtime.spawn_fiber(move || (started.bump(), fiber::park()));
        let _jobs: Vec<_> = (0..2000).map(|_| park(started.clone())).collect();
        started.reaches(2000);
        match on_kernel_threads() {
            true => assert!(process::threads() > 2000),
            false => eventually("a handful were left", || process::threads() < 10),
        }
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
fn with_no_thread_to_be_had_the_limit_is_named_and_the_others_go_on() {
    let stderr = passes_in_child(|| {
        let (runtime, (open, gate)) = (runtime(1), Promise::pair());
        let (started, has_started) = Promise::pair();
        let waiter = runtime.spawn_fiber(|| (started.set_value(()), gate.blocking_get()).1);
        has_started.blocking_get().unwrap();
        kernel::refuse_threads();
        let own = fiber::Builder::new().kernel_thread().spawn_on(runtime.handle(), || ());
        let error = own.unwrap().join().unwrap_err();
        assert!(error.is_refused() && error.to_string().contains("ulimit -u"), "{error}");
        open.set_value(7);
        assert_eq!(waiter.join().unwrap(), Ok(7));
        runtime.spawn_fiber(|| thread::sleep(200 * MOMENT)).join().unwrap();
    });
    assert_eq!(stderr.matches("needs another thread").count(), 1, "{stderr}");
}

#[test]
fn a_fiber_with_a_kernel_thread_keeps_it_and_leaves_it_to_nobody() {
    with_deadline(|| {
        let runtime = runtime(2);
        let spawn = || {
            let fiber = fiber::Builder::new().kernel_thread().spawn_on(runtime.handle(), || {
                let own = kernel_thread();
                for _ in 0..20 {
                    assert_ne!(fiber::spawn(kernel_thread).join().unwrap(), own);
                    fiber::sleep(MOMENT);
                    assert_eq!(kernel_thread(), own);
                }
                own
            });
            fiber.unwrap().join().unwrap()
        };
        assert_ne!(spawn(), spawn());
    });
}

#[test]
fn a_paused_clock_advances_in_real_time_while_a_job_holds_its_thread() {
    fiber_bridge::test::run_paused(|| {
        let ((send, receive), start) = (mpsc::channel(), time::now());
        fiber::spawn(move || {
            fiber::sleep(30 * MOMENT);
            send.send(())
        });
        let hour = fiber::spawn(|| fiber::sleep(Duration::from_secs(3600)));
        receive.recv().unwrap();
        assert!(!hour.is_finished() && time::now() - start >= 30 * MOMENT);
    });
}
