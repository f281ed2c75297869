//! Runtimes whose first worker is the thread in `block_on`.

use std::rc::Rc;
use std::time::Duration;
use std::{panic, thread};

use fiber_bridge::fiber::Coroutine;
use fiber_bridge::runtime::Carriers;
use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, task, time};
use integration_tests::probe::{kernel_thread, message, on_drop};
use integration_tests::{DEADLINE, on_every_host, with_deadline};

use crate::panics::fail;

const MOMENT: Duration = Duration::from_millis(1);

fn on_caller(workers: usize) -> Runtime {
    Runtime::builder().workers(workers).use_caller(true).build().unwrap()
}

on_every_host! {
    fn the_future_stays_on_the_callers_thread_and_its_jobs_run() {
        let (runtime, here) = (on_caller(1), Rc::new(thread::current().id()));
        let early = runtime.spawn_fiber(fiber::current_worker);
        let workers = runtime.block_on(async {
            let sleeper = fiber::spawn(|| {
                fiber::sleep(MOMENT);
                fiber::current_worker()
            });
            let workers = [early.await.unwrap(), sleeper.join().unwrap()];
            assert_eq!(thread::current().id(), *here);
            workers
        });
        assert_eq!(workers, [Some(0); 2]);
        fiber::sleep(MOMENT);
    }
}

#[test]
fn jobs_run_on_the_callers_kernel_thread_but_not_as_that_thread() {
    with_deadline(|| {
        let runtime = on_caller(1);
        let job = runtime.spawn_fiber(|| (kernel_thread(), thread::current().id()));
        let (kernel, identity) = runtime.block_on(job).unwrap();
        assert_ne!(identity, thread::current().id());
        let is_carried = runtime.handle().carriers() == Carriers::Identities;
        assert_eq!(kernel == kernel_thread(), is_carried);
    });
}

#[test]
fn jobs_go_on_while_the_future_holds_the_callers_thread() {
    with_deadline(|| {
        let runtime = on_caller(1);
        for _ in 0..20 {
            runtime.block_on(async {
                let (send, receive) = std::sync::mpsc::channel();
                let job = fiber::spawn(move || {
                    fiber::sleep(MOMENT);
                    send.send(())
                });
                receive.recv().unwrap();
                job.await.unwrap().unwrap();
                time::sleep(MOMENT).await;
            });
        }
    });
}

#[test]
fn a_job_that_holds_the_callers_thread_delays_no_other() {
    with_deadline(|| {
        on_caller(1).block_on(async {
            let (send, receive) = std::sync::mpsc::channel();
            let holder = fiber::spawn(move || receive.recv());
            fiber::spawn(move || {
                fiber::sleep(MOMENT);
                send.send(())
            });
            holder.await.unwrap().unwrap();
        });
    });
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
        assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
        assert!(job.join().unwrap_err().is_cancelled());
    });
}

#[test]
fn a_started_fiber_outlives_the_call_and_goes_on_in_the_next_on_another_thread() {
    with_deadline(|| {
        let (runtime, (open, gate)) = (on_caller(1), Promise::pair());
        let fiber = runtime
            .spawn_fiber(|| (thread::current().id(), gate.blocking_get(), thread::current().id()));
        runtime.block_on(task::yield_now());
        open.set_value(7);
        let next = thread::spawn(move || runtime.block_on(fiber).unwrap());
        let (before, value, after) = next.join().unwrap();
        assert_eq!((value, before), (Ok(7), after));
    });
}

#[test]
fn a_coroutine_never_becomes_the_worker() {
    with_deadline(|| {
        let (worker, seen) = Promise::pair();
        let call =
            move || worker.set_value(on_caller(1).block_on(async { fiber::current_worker() }));
        // The destructor of a job that never started waits as a plain thread does, wherever it runs.
        let guard = on_drop(call);
        let unstarted = Coroutine::<(), ()>::new(move |_, ()| drop(guard));
        Coroutine::<(), ()>::new(move |_, ()| drop(unstarted)).for_each(drop);
        assert_eq!(seen.blocking_get().unwrap(), None);
    });
}
