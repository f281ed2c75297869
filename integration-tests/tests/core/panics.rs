//! A panic reaches its handle, and nothing else.

use std::backtrace::Backtrace;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{hint, panic, thread};

use fiber_bridge::{BlockingGet, JoinError, Promise, fiber, task, time};
use futures::FutureExt;
use integration_tests::probe::{Count, message, on_drop, runtime, until_waiting, wait_forever};
use integration_tests::{on_every_host, passes_in_child, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);

/// Panics without the hook's report.
pub fn fail(text: &'static str) -> ! {
    panic::resume_unwind(Box::new(text))
}

async fn fail_soon(text: &'static str) {
    time::sleep(MOMENT).await;
    fail(text)
}

#[track_caller]
fn text_of<T>(result: Result<T, JoinError>) -> String {
    message(result.err().expect("the job panicked").into_panic())
}

on_every_host! {
    fn it_reaches_only_the_handle() {
        let fiber = fiber::spawn(|| fail_soon("fiber").blocking_get());
        let task = task::spawn(fail_soon("task"));
        let blocked = task::spawn(async { fail_soon("blocked").blocking_get() });
        let pool = task::spawn_blocking(|| fail_soon("pool").blocking_get());
        let texts = [fiber, task, blocked, pool].map(|job| text_of(job.join()));
        assert_eq!(texts, ["fiber", "task", "blocked", "pool"]);
        assert!(!fiber::spawn(thread::panicking).join().unwrap());
    }

    fn it_passes_through_block_on_and_run() {
        let run = || fiber::run(|| fail_soon("inner").blocking_get()).blocking_get();
        let caught = panic::catch_unwind(run);
        assert_eq!(message(caught.unwrap_err()), "inner");
        fiber::sleep(MOMENT);
    }

    fn a_destructor_waits_and_the_panic_goes_on() {
        let mut seen = None;
        let caught = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let _waits = on_drop(|| {
                fiber::sleep(MOMENT);
                seen = Some((thread::panicking(), fiber::run(thread::panicking).blocking_get()));
            });
            fail("outer");
        }));
        assert_eq!(message(caught.unwrap_err()), "outer");
        assert_eq!((seen, thread::panicking()), (Some((true, false)), false));
    }
}

#[test]
fn neighbours_see_nothing_of_fibers_that_wait_while_unwinding() {
    with_deadline(|| {
        let (runtime, lock, waiting) = (runtime(1), Arc::new(Mutex::new(())), Count::new());
        let ((open, gate), held) = (Promise::<()>::pair(), lock.clone());
        let neighbour = runtime.spawn_fiber(move || {
            let _guard = held.lock().unwrap();
            gate.blocking_get().unwrap();
            thread::panicking()
        });
        until_waiting(runtime.handle(), &neighbour);
        let unwinder = |_| {
            let ((open, gate), token) = (Promise::<()>::pair(), waiting.token());
            let job = runtime.spawn_fiber(|| {
                let _waits = on_drop(|| {
                    drop(token);
                    gate.blocking_get().unwrap();
                    assert!(thread::panicking());
                });
                fail("unwinder")
            });
            (open, job)
        };
        let unwinders: Vec<_> = (0..50).map(unwinder).collect();
        waiting.reaches(50);
        open.set_value(());
        assert!(!neighbour.join().unwrap() && !lock.is_poisoned());
        for (open, job) in unwinders {
            open.set_value(());
            assert_eq!(text_of(job.join()), "unwinder");
        }
        assert!(!runtime.spawn_fiber(thread::panicking).join().unwrap());
    });
}

#[test]
fn a_fiber_waits_under_two_panics_at_once() {
    passes_in_child(|| {
        let job = runtime(1).block_on(async {
            fiber::spawn(|| {
                let _outer = on_drop(|| {
                    let inner = panic::catch_unwind(|| {
                        let _inner = on_drop(|| {
                            assert!(!fiber::spawn(thread::panicking).join().unwrap());
                        });
                        fail("inner")
                    });
                    assert!(inner.is_err() && thread::panicking());
                });
                fail("outer")
            })
            .await
        });
        assert_eq!(text_of(job), "outer");
    });
}

#[test]
fn the_first_stack_of_a_process_is_made_during_a_panic() {
    passes_in_child(|| {
        let caught = panic::catch_unwind(|| {
            let _waits = on_drop(|| fiber::run(|| fiber::sleep(MOMENT)).blocking_get());
            fail("first")
        });
        assert_eq!(message(caught.unwrap_err()), "first");
    });
}

#[test]
fn a_panic_on_the_way_out_of_a_cancelled_task_is_reported() {
    with_deadline(|| {
        let runtime = runtime(1);
        let task = runtime.spawn(async {
            let _bomb = on_drop(|| fail("destructor"));
            pending::<()>().await;
        });
        until_waiting(runtime.handle(), &task);
        task.cancel();
        assert_eq!(text_of(task.join()), "destructor");
    });
}

#[test]
fn a_worker_survives_outputs_and_payloads_whose_drop_panics() {
    passes_in_child(|| {
        let (runtime, bomb) = (runtime(1), || on_drop(|| fail("drop")));
        let held = integration_tests::probe::hold_back(&runtime);
        drop(runtime.spawn_fiber(bomb));
        drop(runtime.spawn_fiber(move || panic::resume_unwind(Box::new(bomb()))));
        drop(held);
        assert!(runtime.drain(integration_tests::DEADLINE).is_clean());
    });
}

#[test]
fn a_worker_survives_wakers_that_panic() {
    struct Bomb(Count);
    impl Wake for Bomb {
        fn wake(self: Arc<Self>) {
            self.0.bump();
            fail("waker");
        }
    }
    passes_in_child(|| {
        let (runtime, wakes) = (runtime(1), Count::new());
        let waker = Waker::from(Arc::new(Bomb(wakes.clone())));
        let mut cx = Context::from_waker(&waker);
        let mut job = runtime.spawn_fiber(wait_forever);
        assert!(job.poll_unpin(&mut cx).is_pending());
        job.cancel();
        let mut sleep = time::sleep(MOMENT);
        while runtime.handle().enter(|| sleep.poll_unpin(&mut cx)).is_ready() {
            sleep = time::sleep(20 * MOMENT);
        }
        wakes.reaches(2);
        runtime.spawn_fiber(|| fiber::sleep(MOMENT)).join().unwrap();
    });
}

#[inline(never)]
fn landmark<T>(body: fn() -> T) -> T {
    (0..3).for_each(|_| fiber::sleep(MOMENT));
    hint::black_box(hint::black_box(body)())
}

#[test]
fn a_backtrace_shows_the_fibers_frames_and_ends() {
    passes_in_child(|| {
        let capture = || landmark(|| Backtrace::force_capture().to_string());
        let hosted = futures::executor::block_on(fiber::run(capture));
        for trace in [fiber::spawn(capture).join().unwrap(), hosted] {
            assert!(trace.contains("landmark") && trace.lines().count() < 400, "{trace}");
        }
    });
}

#[test]
fn the_report_of_a_panic_shows_the_fibers_frames() {
    let stderr = passes_in_child(|| {
        // SAFETY: the only other thread of this process is waiting for the test.
        unsafe { std::env::set_var("RUST_BACKTRACE", "full") };
        assert_eq!(
            text_of(fiber::spawn(|| landmark(|| panic!("out of tea"))).join()),
            "out of tea"
        );
    });
    assert!(stderr.contains("out of tea") && stderr.contains("landmark"), "{stderr}");
}
