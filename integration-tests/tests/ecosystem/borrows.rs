//! A wait calls the program's logger and subscriber. Their panics must not end a borrow early.

use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{mem, thread};

use fiber_bridge::fiber;
use fiber_bridge::sync::Latch;
use integration_tests::{eventually, in_child, passes_in_child};
use tracing::{Subscriber, info_span, span};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::{one_worker, tokio};

static LOGGED: AtomicBool = AtomicBool::new(false);

struct Broken;

impl log::Log for Broken {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == "fiber_bridge"
    }

    fn log(&self, _: &log::Record<'_>) {
        LOGGED.store(true, SeqCst);
        panic!("the logger is broken");
    }

    fn flush(&self) {}
}

impl<S: Subscriber> Layer<S> for Broken {
    fn on_exit(&self, _: &span::Id, _: Context<'_, S>) {
        panic!("the subscriber is broken");
    }
}

/// Has `lend` run a borrower from a tokio task, where its wait is warned about.
fn outlasts_the_logger(lend: fn(&(dyn Fn() + Sync))) {
    passes_in_child(|| {
        log::set_logger(&Broken).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let tokio = tokio("a");
        let task = tokio.spawn(async move {
            let ended = AtomicBool::new(false);
            lend(&|| {
                eventually("the wait is warned about", || LOGGED.load(SeqCst));
                ended.store(true, SeqCst);
            });
            ended.into_inner()
        });
        assert!(tokio.block_on(task).unwrap());
    });
}

#[test]
fn unblock_outlasts_a_logger_that_panics() {
    outlasts_the_logger(|borrower| fiber::unblock(borrower));
}

#[test]
fn a_scope_outlasts_a_logger_that_panics() {
    outlasts_the_logger(|borrower| fiber::scope(|scope| drop(scope.spawn(borrower))));
}

/// Makes the running fiber's next suspension panic.
fn break_the_next_wait() {
    tracing::subscriber::set_global_default(Registry::default().with(Broken)).unwrap();
    mem::forget(info_span!("open").entered());
}

#[test]
fn a_scope_whose_wait_panics_ends_its_fibers_first() {
    passes_in_child(|| {
        let runtime = one_worker();
        let parent = runtime.spawn_fiber(|| {
            let (started, ended) = (Latch::new(1), AtomicBool::new(false));
            let child = || {
                started.count_down();
                let _cancelled = fiber::try_block_on(std::future::pending::<()>());
                ended.store(true, SeqCst);
            };
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                fiber::scope(|scope| {
                    scope.spawn(child);
                    started.wait();
                    break_the_next_wait();
                });
            }));
            (outcome.is_err(), ended.load(SeqCst))
        });
        assert_eq!(parent.join().unwrap(), (true, true));
    });
}

#[test]
fn a_borrow_that_cannot_be_waited_out_aborts() {
    let output = in_child(|| {
        let runtime = one_worker();
        let parent = runtime.spawn_fiber(|| {
            break_the_next_wait();
            fiber::unblock(|| {
                loop {
                    thread::park();
                }
            });
        });
        let _unwound = parent.join();
    });
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}: {stderr}", output.status);
    assert!(stderr.contains("still borrow"), "{stderr}");
}
