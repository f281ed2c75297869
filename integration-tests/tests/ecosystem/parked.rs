//! Blocking calls on tokio's threads, outside any fiber.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fiber_bridge::{BlockingGet, Runtime, fiber};
use integration_tests::{eventually, passes_in_child, warnings, with_deadline};

use crate::{single_threaded_tokio, tokio};

/// Far more messages than tokio's budget allows one turn.
fn drain_a_queue() -> usize {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    (0..1000).for_each(|message| sender.send(message).unwrap());
    drop(sender);
    std::iter::from_fn(|| fiber::block_on(receiver.recv())).count()
}

fn pending_once() -> impl Future<Output = ()> {
    let mut polled = false;
    poll_fn(move |cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut polled, true) { Poll::Ready(()) } else { Poll::Pending }
    })
}

#[test]
fn tokios_budget_never_hangs_a_wait() {
    with_deadline(|| {
        for tokio in [tokio("a"), single_threaded_tokio()] {
            let in_task = tokio.spawn(async {
                let caller = Runtime::builder().workers(1).use_caller(true).build().unwrap();
                [drain_a_queue(), caller.block_on(async { drain_a_queue() })]
            });
            assert_eq!(tokio.block_on(in_task).unwrap(), [1000; 2]);
            assert_eq!(tokio.block_on(fiber::run(drain_a_queue)), 1000);
        }
    });
}

#[test]
fn tasks_of_one_worker_wait_for_its_own_timers_and_keep_their_task_locals() {
    tokio::task_local!(static OWN: usize);
    with_deadline(|| {
        let (tokio, all) = (tokio("a"), Arc::new(tokio::sync::Barrier::new(100)));
        let task = |own| {
            let all = all.clone();
            tokio.spawn(OWN.scope(own, async move {
                fiber::block_on(tokio::time::sleep(Duration::from_millis(1)));
                all.wait().blocking_get();
                OWN.get()
            }))
        };
        let tasks: Vec<_> = (0..100).map(task).collect();
        assert!(tasks.into_iter().map(|task| tokio.block_on(task).unwrap()).eq(0..100));
    });
}

#[test]
fn calls_beyond_tokios_threads_fail_by_name_and_the_rest_end() {
    passes_in_child(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let tokio = builder.worker_threads(2).max_blocking_threads(6).enable_all().build().unwrap();
        for _ in 0..2 {
            let (open, gate) = tokio::sync::watch::channel(false);
            let task = |_| {
                let mut gate = gate.clone();
                tokio.spawn(async move { gate.wait_for(|open| *open).blocking_get().is_ok() })
            };
            let tasks: Vec<_> = (0..40).map(task).collect();
            let failed = || tasks.iter().filter(|task| task.is_finished()).count();
            eventually("those beyond the limit failed", || failed() >= 40 - 8);
            // Only a worker that still runs can open the gate.
            tokio.spawn(async move {
                (tokio::time::sleep(Duration::from_millis(1)).await, open.send(true))
            });
            let (ended, refused): (Vec<_>, Vec<_>) =
                tasks.into_iter().map(|task| tokio.block_on(task)).partition(Result::is_ok);
            assert!(ended.len() >= 4, "only {} waited", ended.len());
            assert!(
                refused
                    .into_iter()
                    .all(|error| error.unwrap_err().to_string().contains("max_blocking_threads"))
            );
        }
    });
}

#[test]
fn a_long_wait_on_a_thread_that_tokio_cannot_replace_is_logged_once_with_its_line_and_cure() {
    passes_in_child(|| {
        let warnings = warnings();
        let report = move || warnings.recv().unwrap();
        let scoped = async {
            let (line, mut said) = (line!() + 1, String::new());
            fiber::scope(|scope| drop(scope.spawn(|| said = { report }())));
            assert!(
                said.contains(&format!("{}:{line}", file!())) && said.contains("fiber::run"),
                "{said}"
            );
        };
        single_threaded_tokio().block_on(scoped);
    });
}

#[test]
fn a_wait_in_a_local_set_parks_and_does_not_panic() {
    with_deadline(|| {
        for tokio in [tokio("a"), single_threaded_tokio()] {
            let tasks = tokio::task::LocalSet::new();
            let task = tasks.spawn_local(async { fiber::sleep(Duration::from_millis(5)) });
            tasks.block_on(&tokio, task).unwrap();
        }
    });
}

#[test]
fn a_fiber_local_is_refused_in_an_async_task_and_not_shared_by_blocking_ones() {
    fiber_bridge::fiber_local!(inherit static USER: Cell<u32> = Cell::new(0));
    with_deadline(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let tokio = builder.max_blocking_threads(1).build().unwrap();
        USER.set(1);
        let error = tokio.block_on(tokio.spawn(async { USER.get() })).unwrap_err().to_string();
        assert!(error.contains("fiber::run") && error.contains(file!()), "{error}");
        assert_eq!(
            tokio.block_on(tokio.spawn(async { fiber::run(|| USER.get()).await })).unwrap(),
            0
        );
        for _ in 0..3 {
            let blocking = tokio.spawn_blocking(|| (USER.replace(2), USER.get()));
            assert_eq!(tokio.block_on(blocking).unwrap(), (0, 2));
        }
        assert_eq!(USER.get(), 1);
    });
}

#[test]
fn nothing_is_logged_where_blocking_is_right() {
    let stderr = passes_in_child(|| {
        let wait = || {
            fiber::block_on(async {
                (pending_once().await, fiber_bridge::time::sleep(Duration::from_millis(1100)).await)
                    .0
            })
        };
        tokio("a").block_on(async {
            wait();
            fiber::run(wait).await;
            tokio::spawn(async move { wait() }).await.unwrap();
            tokio::task::spawn_blocking(wait).await.unwrap();
            tokio::spawn(async move { tokio::task::block_in_place(wait) }).await.unwrap();
        });
    });
    assert_eq!(stderr, "");
}

#[test]
fn a_current_thread_task_waits_with_another_runtime_entered() {
    with_deadline(|| {
        let other = tokio("other");
        let sum = single_threaded_tokio().block_on(async {
            let _entered = other.enter();
            fiber::unblock(|| (std::thread::sleep(Duration::from_millis(20)), 7).1)
        });
        assert_eq!(sum, 7);
    });
}
