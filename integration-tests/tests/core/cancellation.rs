//! Cancellation lasts, and arrives at waits.

use std::future::{pending, ready};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use fiber_bridge::fiber::Cancelled;
use fiber_bridge::{BlockingGet, JoinError, Promise, Runtime, fiber, task, time};
use integration_tests::probe::{Count, on_drop, runtime, until_waiting, wait_forever};
use integration_tests::{passes_in_child, with_deadline};

/// Runs `body` in a fiber, a task and a blocking job, each cancelled when it first waits.
pub fn cancelled_while_waiting<T: Send + 'static>(body: fn() -> T) -> [Result<T, JoinError>; 3] {
    with_deadline(move || {
        let runtime = runtime(2);
        let task = runtime.spawn(async move { body() });
        [runtime.spawn_fiber(body), task, runtime.spawn_blocking(body)].map(|job| {
            until_waiting(runtime.handle(), &job);
            job.cancel();
            job.join()
        })
    })
}

/// Runs `body` in each kind of job, once that has been cancelled.
pub fn when_cancelled<T: Send + 'static>(body: fn() -> T) -> [Result<T, JoinError>; 3] {
    with_deadline(move || {
        let runtime = runtime(2);
        let started = Count::new();
        let job = || {
            let token = started.token();
            move || {
                drop(token);
                assert_eq!(fiber::try_block_on(pending::<()>()), Err(Cancelled));
                body()
            }
        };
        let in_task = job();
        let task = runtime.spawn(async move { in_task() });
        let jobs = [runtime.spawn_fiber(job()), task, runtime.spawn_blocking(job())];
        started.reaches(3);
        jobs.map(|job| {
            job.cancel();
            job.join()
        })
    })
}

#[track_caller]
pub fn all_unwind<T: std::fmt::Debug>(results: [Result<T, JoinError>; 3]) {
    for result in results {
        assert!(result.as_ref().is_err_and(JoinError::is_cancelled), "{result:?}");
    }
}

#[track_caller]
pub fn all_return<T: std::fmt::Debug + PartialEq>(results: [Result<T, JoinError>; 3], value: T) {
    for result in results {
        assert_eq!(result.unwrap(), value);
    }
}

const WAITS: [fn(); 8] = [
    wait_forever,
    fiber::park,
    || fiber::park_timeout(Duration::from_secs(3600)),
    || fiber::sleep(Duration::from_secs(3600)),
    || task::spawn(pending()).cancel_on_drop().join().unwrap(),
    || fiber::block_on(async { fiber::block_on(async { wait_forever() }) }),
    || fiber::timeout(Duration::from_secs(3600), wait_forever).unwrap(),
    || fiber::run(wait_forever).blocking_get(),
];

#[test]
fn it_unwinds_every_kind_of_wait() {
    WAITS.into_iter().map(cancelled_while_waiting).for_each(all_unwind);
}

#[test]
fn it_lasts_for_every_later_wait() {
    WAITS.into_iter().chain([fiber::yield_now as fn()]).map(when_cancelled).for_each(all_unwind);
}

#[test]
fn it_lasts_when_its_unwinding_is_caught() {
    all_unwind(cancelled_while_waiting(|| {
        panic::catch_unwind(wait_forever).unwrap_err();
        assert!(fiber::is_cancelled());
        wait_forever();
    }));
}

#[test]
fn join_gives_whatever_the_closure_returned() {
    all_return(cancelled_while_waiting(|| fiber::try_block_on(pending::<()>())), Err(Cancelled));
    all_return(when_cancelled(|| fiber::block_on(ready(7))), 7);
}

#[test]
fn try_block_on_starts_nothing_once_cancelled() {
    let polls = || {
        let polls = Count::new();
        (fiber::try_block_on(polls.polls(ready(()))), polls.get())
    };
    all_return(when_cancelled(polls), (Err(Cancelled), 0));
}

#[test]
fn as_an_io_error_it_is_not_one_that_std_retries() {
    let error = io::Error::from(Cancelled);
    assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));
    assert_ne!(error.kind(), io::ErrorKind::Interrupted);
}

#[test]
fn it_runs_destructors_and_poisons_locks_and_says_nothing() {
    let stderr = passes_in_child(|| {
        let runtime = Runtime::builder().stall_threshold(Duration::MAX).build().unwrap();
        let (drops, lock) = (Count::new(), Arc::new(Mutex::new(())));
        let (token, held) = (drops.token(), lock.clone());
        let job = runtime.spawn_fiber(move || {
            let _held = (token, held.lock());
            wait_forever();
        });
        until_waiting(runtime.handle(), &job);
        job.cancel();
        assert!(job.join().unwrap_err().is_cancelled());
        assert!(drops.get() == 1 && lock.is_poisoned());
    });
    assert_eq!(stderr, "");
}

#[test]
fn a_stack_that_is_unwinding_goes_on_waiting() {
    all_unwind(cancelled_while_waiting(|| {
        let _waits = on_drop(|| {
            let start = time::now();
            fiber::sleep(Duration::from_millis(2));
            fiber::yield_now();
            assert!(thread::panicking() && start.elapsed() >= Duration::from_millis(2));
            assert_eq!(fiber::try_block_on(pending::<()>()), Err(Cancelled));
        });
        wait_forever();
    }));
}

#[test]
fn a_retry_loop_does_not_freeze_its_worker() {
    with_deadline(|| {
        let (runtime, stop) = (runtime(1), Count::new());
        let stopped = stop.clone();
        let stubborn = runtime.spawn_fiber(move || {
            fiber::try_block_on(pending::<()>()).unwrap_err();
            fiber::spawn(move || stop.bump());
            while stopped.get() == 0 {
                fiber::try_block_on(pending::<()>()).unwrap_err();
            }
        });
        until_waiting(runtime.handle(), &stubborn);
        stubborn.cancel();
        stubborn.join().unwrap();
    });
}

#[test]
fn it_ends_a_job_whose_waits_are_always_ready() {
    with_deadline(|| {
        let (runtime, started) = (runtime(2), Count::new());
        let (in_fiber, in_task) = (started.token(), started.token());
        let fiber = runtime.spawn_fiber(|| {
            drop(in_fiber);
            loop {
                fiber::block_on(ready(()));
            }
        });
        let task = runtime.spawn(async {
            drop(in_task);
            loop {
                time::sleep(Duration::ZERO).await;
            }
        });
        started.reaches(2);
        for job in [fiber, task] {
            job.cancel();
            assert!(job.join().is_err_and(|error| error.is_cancelled()));
        }
    });
}

#[test]
fn it_does_not_reach_the_jobs_that_a_job_spawned_or_joins() {
    with_deadline(|| {
        let (runtime, (open, gate), (answer, answered)) =
            (runtime(1), Promise::pair(), Promise::pair());
        let child = move || answer.set_value((gate.blocking_get(), fiber::is_cancelled()));
        let parent = runtime.spawn_fiber(|| fiber::spawn(child).join());
        until_waiting(runtime.handle(), &parent);
        parent.cancel();
        assert!(parent.join().unwrap_err().is_cancelled());
        open.set_value(7);
        assert_eq!(answered.blocking_get(), Ok((Ok(7), false)));
    });
}

#[test]
fn the_next_job_on_a_stack_inherits_no_cancellation() {
    with_deadline(|| {
        let runtime = runtime(1);
        let caught = runtime.spawn_fiber(|| panic::catch_unwind(AssertUnwindSafe(wait_forever)));
        until_waiting(runtime.handle(), &caught);
        caught.cancel();
        let next = runtime.spawn_fiber(|| fiber::try_block_on(task::yield_now()));
        assert_eq!(next.join().unwrap(), Ok(()));
    });
}

#[test]
fn the_destructors_of_a_cancelled_job_may_wait_and_leave_the_worker_free() {
    with_deadline(|| {
        let (runtime, flushed) = (runtime(1), Count::new());
        let flusher = || {
            let flushed = flushed.clone();
            on_drop(move || fiber::spawn(move || flushed.bump()).join().unwrap())
        };
        let (in_task, unstarted) = (flusher(), flusher());
        let task = runtime.spawn(async move {
            let _flusher = in_task;
            pending::<()>().await;
        });
        until_waiting(runtime.handle(), &task);
        let held = integration_tests::probe::hold_back(&runtime);
        let jobs = [task, runtime.spawn_fiber(move || drop(unstarted))];
        jobs.iter().for_each(|job| job.cancel());
        drop(held);
        assert!(jobs.into_iter().all(|job| job.join().unwrap_err().is_cancelled()));
        assert_eq!(flushed.get(), 2);
    });
}
