//! Virtual threads and the runtime that they run on.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fiber_bridge::runtime::JobKind;
use fiber_bridge::{Handle, Runtime, fiber};
use fiber_bridge_hook::virtual_threads::enable;
use integration_tests::probe::runtime;
use integration_tests::{DEADLINE, eventually, with_deadline};

use crate::{are_virtual, enabled};

fn start_on<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let builder = thread::Builder::new().name("indexer".into());
    runtime.handle().enter(|| enable(|| builder.spawn(body).unwrap()))
}

fn home() -> Option<String> {
    Handle::try_current().map(|runtime| runtime.name().to_owned())
}

#[test]
fn a_runtimes_own_threads_stay_real() {
    enabled(|| {
        let (sender, found) = mpsc::channel();
        let report = move || _ = sender.send(fiber::is_fiber());
        let runtime = Runtime::builder().workers(1).on_thread_start(report).build().unwrap();
        assert!(!runtime.spawn_blocking(fiber::is_fiber).join().unwrap());
        drop(runtime);
        assert_eq!(found.try_iter().take(2).collect::<Vec<_>>(), [false; 2]);
    });
}

#[test]
fn one_outlives_a_shutdown_and_goes_on_with_the_default_runtime() {
    with_deadline(|| {
        let runtime = Runtime::builder().name("brief").workers(1).build().unwrap();
        let ((began, has_begun), (go, gate)) = (mpsc::channel(), mpsc::channel());
        let thread = start_on(&runtime, move || {
            began.send(home()).unwrap();
            gate.recv().unwrap();
            fiber::sleep(Duration::from_millis(1));
            [fiber::spawn(home).join().unwrap(), thread::spawn(home).join().unwrap()]
        });
        assert_eq!(has_begun.recv().unwrap(), are_virtual().then(|| "brief".into()));
        let report = runtime.shutdown(2 * DEADLINE);
        assert!(report.is_clean() && report.cancelled == 0, "{report}");
        go.send(()).unwrap();
        let default = || "fiber".to_owned();
        assert_eq!(thread.join().unwrap(), [Some(default()), are_virtual().then(default)]);
    });
}

#[test]
fn a_runtime_that_might_not_run_one_is_passed_over() {
    let named = || Runtime::builder().name("unfit").workers(1);
    for builder in [named().use_caller(true), named().start_paused(true), named().kernel_threads()]
    {
        let runtime = builder.build().unwrap();
        let thread = start_on(&runtime, home);
        assert_eq!(with_deadline(|| thread.join().unwrap()), are_virtual().then(|| "fiber".into()));
    }
}

#[test]
fn max_fibers_refuses_none() {
    let runtime = Runtime::builder().max_fibers(1).build().unwrap();
    let nap = || fiber_bridge_hook::enable(|| thread::sleep(Duration::from_millis(5)));
    let threads: Vec<_> = (0..10).map(|_| start_on(&runtime, nap)).collect();
    with_deadline(|| threads.into_iter().for_each(|thread| thread.join().unwrap()));
}

#[test]
fn a_dump_has_them_by_name() {
    let (runtime, (go, gate)) = (runtime(1), mpsc::channel::<()>());
    let thread = start_on(&runtime, move || gate.recv());
    let count = |job: &&fiber_bridge::runtime::JobInfo| {
        job.kind == JobKind::VirtualThread && job.to_string().contains("\"indexer\"")
    };
    eventually("the thread had its name", || {
        runtime.handle().dump().jobs().filter(count).count() == usize::from(are_virtual())
    });
    drop(go);
    assert!(thread.join().unwrap().is_err());
}
