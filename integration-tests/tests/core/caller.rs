//! Runtimes whose first worker is the thread in `block_on`.

use std::rc::Rc;
use std::time::Duration;
use std::{panic, thread};

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, task, time};
use integration_tests::probe::{Count, hold_forever, message, on_drop};
use integration_tests::{DEADLINE, on_every_host, passes_in_child, with_deadline};

use crate::panics::fail;

const MOMENT: Duration = Duration::from_millis(1);

fn on_caller(workers: usize) -> Runtime {
    Runtime::builder().workers(workers).use_caller(true).build().unwrap()
}

on_every_host! {
    fn the_caller_runs_the_jobs() {
        let (runtime, here) = (on_caller(1), Rc::new(thread::current().id()));
        let early = runtime.spawn_fiber(|| thread::current().id());
        let threads = runtime.block_on(async {
            let sleeper = fiber::spawn(|| {
                fiber::sleep(MOMENT);
                thread::current().id()
            });
            let local = task::spawn_local(async { Rc::new(thread::current().id()) });
            [early.await.unwrap(), sleeper.join().unwrap(), *local.await.unwrap(), *here]
        });
        assert_eq!(threads, [*here; 4]);
        fiber::sleep(MOMENT);
    }
}

#[test]
fn the_futures_panic_reaches_the_caller_and_the_runtime_goes_on() {
    with_deadline(|| {
        let runtime = on_caller(1);
        let caught = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            runtime.block_on(async { fail("root") })
        }));
        assert_eq!(message(caught.unwrap_err()), "root");
        assert_eq!(runtime.block_on(async { runtime.block_on(async { 7 }) }), 7);
    });
}

#[test]
fn it_returns_though_other_jobs_are_always_ready() {
    with_deadline(|| {
        on_caller(1).block_on(async {
            fiber::spawn(|| {
                loop {
                    fiber::yield_now()
                }
            });
            task::spawn(async {
                loop {
                    task::yield_now().await
                }
            });
            time::sleep(MOMENT).await;
        });
    });
}

#[test]
fn what_is_pinned_to_the_caller_has_ended_on_return() {
    with_deadline(|| {
        let (runtime, ended) = (on_caller(1), Count::new());
        let flusher = || {
            let ended = ended.clone();
            on_drop(move || {
                fiber::sleep(MOMENT);
                ended.bump()
            })
        };
        let mut jobs = Vec::new();
        runtime.block_on(async {
            let [a, b, c] = [(); 3].map(|()| hold_forever(flusher()));
            jobs.push(fiber::spawn(|| a.blocking_get()));
            jobs.push(task::spawn(async { b.blocking_get() }));
            jobs.push(task::spawn_local(c));
            task::yield_now().await;
        });
        assert_eq!(ended.get(), 3);
        assert!(jobs.into_iter().all(|job| job.join().unwrap_err().is_cancelled()));
    });
}

#[test]
fn a_task_outlives_the_call_and_goes_on_in_the_next_on_another_thread() {
    with_deadline(|| {
        let (runtime, (open, gate), mut task) = (on_caller(1), Promise::pair(), None);
        runtime.block_on(async {
            task = Some(task::spawn(async {
                let value = gate.await.unwrap();
                time::sleep(MOMENT).await;
                value
            }));
            task::yield_now().await;
        });
        open.set_value(7);
        let next = thread::spawn(move || runtime.block_on(task.unwrap()).unwrap());
        assert_eq!(next.join().unwrap(), 7);
    });
}

#[test]
fn the_other_workers_take_over_the_callers_tasks_and_timers() {
    with_deadline(|| {
        let (runtime, mut tasks) = (on_caller(2), Vec::new());
        runtime.block_on(async {
            tasks.push(task::spawn_local(async {}));
            tasks.extend((0..20).map(|_| task::spawn(time::sleep(30 * MOMENT))));
            task::yield_now().await;
            tasks.extend((0..20).map(|_| task::spawn(async {})));
        });
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn several_threads_call_at_once() {
    with_deadline(|| {
        let runtime = on_caller(1);
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| {
                    for n in 0..50 {
                        assert_eq!(
                            runtime
                                .block_on(async { task::spawn(async move { n }).await })
                                .unwrap(),
                            n
                        );
                    }
                });
            }
        });
    });
}

#[test]
fn drain_and_shutdown_need_no_caller() {
    with_deadline(|| {
        let runtime = on_caller(1);
        let job = runtime.spawn_fiber(|| fiber::sleep(MOMENT));
        assert!(runtime.drain(DEADLINE).is_clean());
        job.join().unwrap();

        let runtime = on_caller(1);
        let job = runtime.spawn_fiber(|| ());
        assert!(runtime.shutdown(DEADLINE).is_clean());
        assert!(job.join().unwrap_err().is_cancelled());
    });
}

#[test]
fn a_fiber_that_outstays_its_thread_never_runs_on_the_next() {
    let stderr = passes_in_child(|| {
        let (runtime, resumed) = (on_caller(1), Count::new());
        let stubborn = |gate: fiber_bridge::promise::Future<()>| {
            let resumed = resumed.clone();
            fiber::spawn(move || {
                fiber::shield(|| gate.blocking_get().unwrap());
                resumed.bump()
            });
        };
        let ((inside, first), (outside, second)) = (Promise::pair(), Promise::pair());
        runtime.block_on(async {
            stubborn(first);
            stubborn(second);
            task::yield_now().await;
        });
        outside.set_value(());
        let next = thread::spawn(move || {
            runtime.block_on(async {
                inside.set_value(());
                time::sleep(MOMENT).await;
                task::yield_now().await;
            });
            runtime.shutdown(DEADLINE)
        });
        let report = next.join().unwrap();
        assert_eq!((resumed.get(), report.remaining.len()), (0, 2), "{report}");
    });
    assert_eq!(stderr.matches("is leaked").count(), 2, "{stderr}");
}
