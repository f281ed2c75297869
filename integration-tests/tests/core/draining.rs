//! Draining a runtime through its handle, from async code.

use std::time::Duration;

use fiber_bridge::{BlockingGet, Handle, Promise, Runtime, fiber, task};
use futures::FutureExt;
use integration_tests::probe::{Count, runtime, until_waiting, wait_forever};
use integration_tests::warnings;
use integration_tests::{DEADLINE, on_every_host, passes_in_child, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn the_default_runtime_drains_while_tokio_serves_its_jobs() {
    passes_in_child(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let saved = Count::new();
        let report = tokio.block_on(async {
            for saved in vec![saved.clone(); 50] {
                fiber::spawn(move || {
                    tokio::time::sleep(20 * MOMENT).blocking_get();
                    task::spawn(async move { saved.bump() });
                });
            }
            Handle::current().drain_async(DEADLINE).await
        });
        assert!(report.is_clean() && saved.get() == 50, "{report}");
        assert_eq!(fiber::spawn(|| 7).join().unwrap(), 7);
    });
}

on_every_host! {
    fn a_job_that_outlasts_the_limit_makes_it_unclean() {
        let runtime = runtime(1);
        until_waiting(runtime.handle(), &runtime.spawn_fiber(wait_forever));
        let report = runtime.drain_async(MOMENT).blocking_get();
        assert!(!report.is_clean() && report.interrupted + report.remaining.len() == 1, "{report}");
    }
}

#[test]
fn a_job_can_drain_its_own_runtime() {
    with_deadline(|| {
        for use_caller in [false, true] {
            let runtime = Runtime::builder().workers(1).use_caller(use_caller).build().unwrap();
            let drain = async {
                let other = fiber::spawn(|| fiber::sleep(5 * MOMENT));
                (Handle::current().drain_async(DEADLINE).await, other)
            };
            let (report, other) = match use_caller {
                true => runtime.block_on(drain),
                false => runtime.spawn(drain).join().unwrap(),
            };
            assert!(report.is_clean() && other.join().is_ok(), "{report}");
        }
    });
}

#[test]
fn a_drain_that_is_dropped_leaves_the_runtime_running() {
    with_deadline(|| {
        let (runtime, (release, released)) = (runtime(1), Promise::pair());
        let job = runtime.spawn(released);
        assert!(runtime.handle().drain_async(DEADLINE).now_or_never().is_none());
        release.set_value(());
        job.join().unwrap().unwrap();
        runtime.spawn_fiber(|| fiber::sleep(10 * MOMENT)).join().unwrap();
    });
}

#[test]
fn detached_jobs_that_were_refused_are_logged_and_make_it_unclean() {
    passes_in_child(|| {
        let (warnings, (release, released)) = (warnings(), Promise::pair());
        let runtime = Runtime::builder().workers(1).max_fibers(1).build().unwrap();
        until_waiting(runtime.handle(), &runtime.spawn_fiber(|| released.blocking_get()));
        (0..10).for_each(|_| drop(runtime.spawn_fiber(|| ())));
        runtime.spawn(async { release.set_value(()) });
        let report = runtime.drain(DEADLINE);
        assert!(!report.is_clean() && report.lost == 10, "{report}");
        assert!(warnings.try_iter().any(|line| line.contains("max_fibers")));
    });
}
