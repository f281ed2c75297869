//! `fiber::run` and `fiber::host` on other executors, and what dropping them does.

use std::future::pending;
use std::time::Duration;
use std::{panic, thread};

use fiber_bridge::{BlockingGet, Promise, fiber, time};
use futures::FutureExt;
use futures::future::{BoxFuture, join};
use integration_tests::probe::{Count, hold_forever, message, on_drop, wait_forever};
use integration_tests::{Host, on_every_host, with_deadline};

use crate::panics::fail;

const MOMENT: Duration = Duration::from_millis(1);

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn on_every_executor(test: fn() -> BoxFuture<'static, ()>) {
    with_deadline(move || {
        tokio().block_on(test());
        smol::block_on(test());
        futures::executor::block_on(test());
    });
}

/// Polls `run` once, so that its job has been spawned.
fn started<T>(mut run: fiber::Run<T>) -> fiber::Run<T> {
    assert!((&mut run).now_or_never().is_none());
    run
}

#[test]
fn a_waiting_fiber_leaves_the_executors_thread_free() {
    on_every_executor(|| {
        Box::pin(async {
            let ((ask, asked), (answer, answered)) = (Promise::pair(), Promise::pair());
            let run = fiber::run(move || {
                let question: u32 = asked.blocking_get().unwrap();
                answer.set_value(question * 7);
            });
            let host = fiber::host(async move {
                time::sleep(MOMENT).await;
                ask.set_value(6);
                answered.blocking_get().unwrap()
            });
            assert_eq!(join(run, host).await.1, 42);
        })
    });
}

#[test]
fn a_fiber_on_tokio_drains_more_messages_than_tokios_budget() {
    let sum = Host::Tokio.run(|| {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        (0..1000).for_each(|n| sender.send(n).unwrap());
        drop(sender);
        std::iter::from_fn(|| fiber::block_on(receiver.recv())).sum::<u32>()
    });
    assert_eq!(sum, 499_500);
}

#[test]
fn a_fiber_waits_for_its_executors_own_timers_and_tasks() {
    let on_tokio = Host::Tokio.run(|| {
        fiber::block_on(tokio::time::sleep(MOMENT));
        fiber::block_on(tokio::spawn(async { 7 })).unwrap()
    });
    let on_smol = Host::Smol.run(|| {
        fiber::block_on(smol::Timer::after(MOMENT));
        fiber::block_on(smol::spawn(async { 7 }))
    });
    assert_eq!((on_tokio, on_smol), (7, 7));
}

on_every_host! {
    fn dropping_an_unstarted_future_runs_nothing() {
        let (drops, runs) = (Count::new(), Count::new());
        let [run, host] = [(); 2].map(|()| runs.polls(hold_forever(drops.token())));
        drop(fiber::run(|| run.blocking_get()));
        drop(fiber::host(host));
        assert_eq!((drops.get(), runs.get()), (2, 0));
    }

    fn dropping_a_waiting_future_ends_it() {
        let drops = Count::new();
        let [in_run, in_block_on, in_await] = [(); 3].map(|()| hold_forever(drops.token()));
        drop(started(fiber::run(|| in_run.blocking_get())));
        drop(started(fiber::host(async { in_block_on.blocking_get() })));
        drop(started(fiber::host(in_await)));
        drops.reaches(3);
    }

    fn a_future_that_its_hosts_panic_drops_still_unwinds() {
        let drops = Count::new();
        let token = drops.token();
        let caught = panic::catch_unwind(|| {
            let _run = started(fiber::run(|| hold_forever(token).blocking_get()));
            fail("host");
        });
        assert_eq!(message(caught.unwrap_err()), "host");
        drops.reaches(1);
    }

    fn a_panic_in_a_dropped_fiber_stays_there() {
        drop(started(fiber::run(|| {
            fiber::try_block_on(pending::<()>()).unwrap_err();
            fail("dropped");
        })));
        assert!(!thread::panicking());
    }
}

#[test]
fn a_dropped_fiber_that_waits_again_ends_on_its_worker() {
    on_every_executor(|| {
        Box::pin(async {
            let ((started, has_started), ended) = (Promise::pair(), Count::new());
            let token = ended.token();
            let run = fiber::run(move || {
                let _flush = on_drop(|| drop((fiber::sleep(MOMENT), token)));
                started.set_value(());
                wait_forever();
            });
            drop(futures::future::select(run, has_started).await);
            ended.reaches(1);
        })
    });
}

#[test]
fn a_fiber_that_holds_its_thread_leaves_the_executors_free() {
    on_every_executor(|| {
        Box::pin(async {
            let (send, receive) = std::sync::mpsc::channel();
            let answer = async move {
                time::sleep(MOMENT).await;
                send.send(())
            };
            assert_eq!(join(fiber::run(move || receive.recv()), answer).await, (Ok(()), Ok(())));
        })
    });
}

#[test]
fn a_task_of_multi_thread_tokio_awaits_both() {
    with_deadline(|| {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        let task = tokio.spawn(async { fiber::run(|| 6).await * fiber::host(async { 7 }).await });
        assert_eq!(tokio.block_on(task).unwrap(), 42);
    });
}
