//! A wait may call the program's logger, and a job its subscriber. Their panics do no harm.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fiber_bridge::fiber;
use integration_tests::{eventually, passes_in_child};
use tracing::{Subscriber, info_span, span};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::{one_worker, single_threaded_tokio};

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
        let tokio = single_threaded_tokio();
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

#[test]
fn a_subscriber_that_panics_as_a_job_ends_loses_neither_it_nor_its_worker() {
    passes_in_child(|| {
        tracing::subscriber::set_global_default(Registry::default().with(Broken)).unwrap();
        let runtime = one_worker();
        mem::forget(info_span!("open").entered());
        assert_eq!(runtime.spawn_fiber(|| 7).join().unwrap(), 7);
        assert!(runtime.spawn(std::future::pending::<()>()).join().unwrap_err().is_panic());
    });
}
