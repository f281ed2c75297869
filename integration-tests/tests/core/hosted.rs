//! `fiber::run` and `fiber::host` on other executors, and what dropping them does.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;
use std::{mem, panic, thread};

use fiber_bridge::{BlockingGet, Promise, fiber, time};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join, join_all};
use integration_tests::probe::{
    Count, Token, hold_forever, message, on_drop, runtime, wait_forever,
};
use integration_tests::{DEADLINE, Host, on_every_host, passes_in_child, warnings, with_deadline};

use crate::panics::fail;

const MOMENT: Duration = Duration::from_millis(1);

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn on_every_executor(test: fn() -> LocalBoxFuture<'static, ()>) {
    with_deadline(move || {
        tokio().block_on(test());
        smol::block_on(test());
        futures::executor::block_on(test());
    });
}

/// Polls `run` once, so that its fiber is waiting.
fn started<T>(mut run: fiber::Run<T>) -> fiber::Run<T> {
    assert!((&mut run).now_or_never().is_none());
    run
}

#[test]
fn a_waiting_fiber_leaves_the_executors_thread_free() {
    on_every_executor(|| {
        Box::pin(async {
            let ((ask, asked), (answer, answered)) = (Promise::pair(), Promise::pair());
            let home = Rc::new(thread::current().id());
            let run = fiber::run(move || {
                let question: u32 = asked.blocking_get().unwrap();
                assert_eq!(thread::current().id(), *home);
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
fn many_fibers_share_one_foreign_thread() {
    on_every_executor(|| {
        Box::pin(async {
            let inside = Rc::new(Cell::new(0));
            let meet = |_| {
                let inside = inside.clone();
                fiber::run(move || {
                    inside.set(inside.get() + 1);
                    while inside.get() < 200 {
                        fiber::yield_now();
                    }
                    fiber::sleep(MOMENT);
                })
            };
            assert_eq!(join_all((0..200).map(meet)).await.len(), 200);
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

#[test]
fn a_hosted_future_holds_no_stack_between_polls() {
    passes_in_child(|| {
        let _futures: Vec<_> = (0..100).map(|_| started(fiber::host(pending::<()>()))).collect();
        assert_eq!(runtime(1).handle().metrics().stacks, 1);
    });
}

on_every_host! {
    fn dropping_an_unstarted_future_runs_nothing() {
        let (drops, runs) = (Count::new(), Count::new());
        let [run, host] = [(); 2].map(|()| runs.polls(hold_forever(drops.token())));
        drop(fiber::run(|| run.blocking_get()));
        drop(fiber::host(host));
        assert_eq!((drops.get(), runs.get()), (2, 0));
    }

    fn dropping_a_waiting_future_ends_it_at_once() {
        let drops = Count::new();
        let [in_run, in_block_on, in_await] = [(); 3].map(|()| hold_forever(drops.token()));
        drop(started(fiber::run(|| in_run.blocking_get())));
        drop(started(fiber::host(async { in_block_on.blocking_get() })));
        drop(started(fiber::host(in_await)));
        assert_eq!(drops.get(), 3);
    }

    fn a_dropped_fiber_has_a_fresh_budget() {
        let ended = Count::new();
        let token = ended.token();
        drop(started(fiber::run(move || {
            let _tidies = on_drop(|| {
                (0..100).for_each(|_| fiber::block_on(async {}));
                drop(token);
            });
            loop {
                fiber::block_on(async {});
            }
        })));
        assert_eq!(ended.get(), 1);
    }

    fn a_future_that_its_hosts_panic_drops_still_unwinds() {
        let drops = Count::new();
        let token = drops.token();
        let caught = panic::catch_unwind(|| {
            let _run = started(fiber::run(|| hold_forever(token).blocking_get()));
            fail("host");
        });
        assert_eq!((message(caught.unwrap_err()), drops.get()), ("host".into(), 1));
    }

    fn a_panic_in_a_dropped_fiber_stays_there() {
        drop(started(fiber::run(|| {
            fiber::try_block_on(pending::<()>()).unwrap_err();
            fail("dropped");
        })));
        assert!(!thread::panicking());
    }
}

/// A waiting fiber whose destructor waits once more, and then counts.
fn slow_to_end(ended: &Count) -> fiber::Run<()> {
    let (ended, home) = (ended.clone(), thread::current().id());
    started(fiber::run(move || {
        let _flush = on_drop(|| {
            fiber::sleep(20 * MOMENT);
            assert_eq!(thread::current().id(), home);
            ended.bump();
        });
        wait_forever();
    }))
}

#[test]
fn a_worker_adopts_a_dropped_fiber_that_waits_again() {
    with_deadline(|| {
        let (runtime, ended) = (runtime(2), Count::new());
        let counted = ended.clone();
        runtime.spawn_fiber(move || drop(slow_to_end(&counted))).join().unwrap();
        assert!(runtime.shutdown(DEADLINE).is_clean());
        assert_eq!(ended.get(), 1);
    });
}

#[test]
fn a_foreign_thread_leaks_a_dropped_fiber_that_waits_again() {
    let stderr = passes_in_child(|| {
        let (runtime, (lend, lent)) = (runtime(1), Promise::pair());
        drop(started(fiber::run(move || {
            let canary = [7_u8; 64];
            lend.set_value(canary.as_ptr().expose_provenance());
            fiber::shield(wait_forever);
            std::hint::black_box(&canary);
        })));
        assert_eq!(runtime.handle().metrics().leaked_stacks, 1);

        for _ in 0..100 {
            fiber::run(|| std::hint::black_box([0_u8; 8192])).blocking_get();
        }
        drop(runtime);
        let canary = std::ptr::with_exposed_provenance::<[u8; 64]>(lent.blocking_get().unwrap());
        // SAFETY: a stack that holds frames is never freed or reused.
        assert_eq!(unsafe { canary.read_volatile() }, [7; 64]);
    });
    assert!(stderr.contains("is leaked") && stderr.contains(file!()), "{stderr}");
}

/// A forgotten stack may have lent one of the thread's locals to a scoped thread.
#[test]
fn no_thread_of_a_runtime_exits_under_a_forgotten_stack() {
    thread_local!(static LENT: RefCell<Option<Token>> = const { RefCell::new(None) });

    passes_in_child(|| {
        let (runtime, drops, warnings) = (runtime(1), Count::new(), warnings());
        let forget = || {
            let token = drops.token();
            move || {
                LENT.set(Some(token));
                mem::forget(started(fiber::run(|| LENT.with(|_lent| wait_forever()))));
            }
        };
        runtime.spawn_fiber(forget()).join().unwrap();
        runtime.spawn_blocking(forget()).join().unwrap();
        runtime.shutdown(DEADLINE);
        let said: String =
            warnings.iter().filter(|line| line.contains("cannot exit")).take(2).collect();
        assert!(said.contains("fiber-0") && said.contains("fiber-pool"), "{said}");
        assert_eq!(drops.get(), 0);
    });
}
