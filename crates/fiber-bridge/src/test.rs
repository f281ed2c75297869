//! A runtime for one test, which turns lost panics and hangs into failures.

#![forbid(unsafe_code)]

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::runtime::{Builder, Handle, JobState};

pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
/// How long jobs that are ready when the test returns may go on before they are cancelled.
const SETTLING: Duration = Duration::from_secs(1);

/// Runs `test` in a fiber, on a runtime of its own that is shut down afterwards.
///
/// ```
/// use fiber_bridge::{fiber, test};
///
/// test::run(|| assert_eq!(fiber::spawn(|| 6 * 7).join().unwrap(), 42));
/// ```
///
/// # Panics
///
/// - If `test` does, or any job whose handle nobody joined.
/// - If `test` or the shutdown is not over after a minute of real time. The message is a
///   [dump](Handle::dump) of what is still waiting.
#[track_caller]
pub fn run<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    run_with(Builder::new().name("test"), DEFAULT_DEADLINE, test)
}

/// [`run`] with a [paused](Builder::start_paused) clock, so that timers take no time.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{fiber, test};
///
/// test::run_paused(|| {
///     let hour = Duration::from_secs(3600);
///     assert!(fiber::timeout(hour, || fiber::sleep(2 * hour)).is_err());
/// });
/// ```
#[track_caller]
pub fn run_paused<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    run_with(Builder::new().name("test").start_paused(true), DEFAULT_DEADLINE, test)
}

/// [`run`] with these settings, and `deadline` in place of the minute. The calling thread keeps
/// the deadline, so it is never a worker.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{Handle, Runtime, test};
///
/// let settings = Runtime::builder().workers(3);
/// assert_eq!(test::run_with(settings, Duration::from_secs(300), || Handle::current().workers()), 3);
/// ```
#[track_caller]
pub fn run_with<T: Send + 'static>(
    settings: Builder,
    deadline: Duration,
    test: impl FnOnce() -> T + Send + 'static,
) -> T {
    let runtime = settings.use_caller(false).keep_panics().build();
    let runtime = runtime.expect("the test's runtime could not be started");
    let (handle, start) = (runtime.handle().clone(), Instant::now());
    let (running, ended) = mpsc::channel::<()>();
    let fiber = runtime.spawn_fiber(move || {
        let _running = running;
        test()
    });

    if ended.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout) {
        let (dump, panics) = (handle.dump(), lost_panics(&handle));
        runtime.shutdown(SETTLING);
        panic!("the test has not ended after {deadline:?}{panics}\n{dump}");
    }
    settle(&handle);
    let report = runtime.shutdown(deadline.saturating_sub(start.elapsed()).max(SETTLING));
    assert!(
        report.remaining.is_empty(),
        "jobs did not end when they were cancelled\n{}",
        handle.dump()
    );
    let value = fiber.join().unwrap_or_else(|error| error.resume());
    let panics = lost_panics(&handle);
    assert!(panics.is_empty(), "the test has returned{panics}");
    value
}

/// Lets the jobs that can run do so, so that a panic on its way is not lost to the shutdown.
fn settle(runtime: &Handle) {
    let start = Instant::now();
    let all_wait = || {
        let jobs = runtime.jobs();
        // A job that is passing from a queue to a worker is counted, but not listed.
        jobs.len() as u64 >= runtime.metrics().live
            && jobs.iter().all(|job| matches!(job.state, JobState::Waiting(_)))
    };
    while !all_wait() && start.elapsed() < SETTLING {
        thread::sleep(Duration::from_micros(200));
    }
}

fn lost_panics(runtime: &Handle) -> String {
    let line = |panic: String| format!("\nnobody joined this: {panic}");
    runtime.unjoined_panics().into_iter().map(line).collect()
}
