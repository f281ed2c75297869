//! What cancellation does where nothing can unwind. `.ci/steps/panic-abort` builds and runs this,
//! because a test harness is always built to unwind.

use std::future::pending;
use std::time::Duration;

use fiber_bridge::fiber::{Cancelled, Elapsed};
use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, net, task};
use futures::FutureExt;
use integration_tests::probe::{runtime, until_waiting, wait_forever};
use integration_tests::with_deadline;

const MOMENT: Duration = Duration::from_millis(1);

fn main() {
    if cfg!(panic = "unwind") {
        panic!("this must be built with panic = \"abort\"");
    }
    let cases: [(&str, fn()); 6] = [
        ("a wait that can fail does", a_wait_that_can_fail_does),
        ("any other wait goes on", any_other_wait_goes_on),
        ("a dropped coroutine is leaked", a_dropped_coroutine_is_leaked),
        ("a dropped run future goes on", the_fiber_of_a_dropped_run_future_goes_on),
        ("a shutdown lists parked fibers", a_shutdown_lists_parked_fibers),
        ("a caller leaves parked fibers", a_caller_leaves_parked_fibers),
    ];
    for (name, case) in cases {
        with_deadline(case);
        println!("ok: {name}");
    }
}

fn a_wait_that_can_fail_does() {
    let (runtime, listener) = (runtime(1), net::TcpListener::bind("127.0.0.1:0").unwrap());
    let job = runtime.spawn_fiber(move || {
        let timed = fiber::timeout(MOMENT, || fiber::try_block_on(pending::<()>()));
        (timed, listener.accept().is_err_and(|error| Cancelled::matches(&error)))
    });
    until_waiting(runtime.handle(), &job);
    job.cancel();
    let (timed, accept_was_cancelled) = job.join().unwrap();
    assert!(matches!(timed, Err(Elapsed) | Ok(Err(Cancelled))) && accept_was_cancelled);
}

fn any_other_wait_goes_on() {
    let (runtime, (open, gate)) = (runtime(1), Promise::pair());
    let job = runtime.spawn_fiber(|| (gate.blocking_get(), fiber::is_cancelled()));
    until_waiting(runtime.handle(), &job);
    job.cancel();
    until_waiting(runtime.handle(), &job);
    open.set_value(7);
    assert_eq!(job.join().unwrap(), (Ok(7), true));
    assert_eq!(fiber::timeout(MOMENT, || fiber::sleep(3 * MOMENT)), Ok(()));
}

fn a_dropped_coroutine_is_leaked() {
    let mut unfinished = fiber::Coroutine::new(|yielder, ()| yielder.suspend(7));
    assert_eq!(unfinished.next(), Some(7));
    drop(unfinished);
    assert_eq!(runtime(1).handle().metrics().leaked_stacks, 1);
}

fn the_fiber_of_a_dropped_run_future_goes_on() {
    let ((started, has_started), (open, gate), (answer, answered)) =
        (Promise::pair(), Promise::pair(), Promise::pair());
    let mut run = fiber::run(|| {
        started.set_value(());
        answer.set_value(gate.blocking_get())
    });
    assert_eq!((&mut run).now_or_never(), None);
    has_started.blocking_get().unwrap();
    drop(run);
    open.set_value(7);
    assert_eq!(answered.blocking_get(), Ok(Ok(7)));
}

fn a_shutdown_lists_parked_fibers() {
    let runtime = runtime(2);
    let parked = [runtime.spawn_fiber(wait_forever), runtime.spawn(async { fiber::park() })];
    let task = runtime.spawn(pending::<()>());
    parked.iter().for_each(|job| until_waiting(runtime.handle(), job));
    let report = runtime.shutdown(50 * MOMENT);
    assert!(parked.iter().all(|job| report.remaining.iter().any(|info| info.id == job.id())));
    assert!(task.join().unwrap_err().is_cancelled());
}

fn a_caller_leaves_parked_fibers() {
    let runtime = Runtime::builder().workers(1).use_caller(true).build().unwrap();
    runtime.block_on(async {
        fiber::spawn(wait_forever);
        task::yield_now().await;
    });
    assert_eq!(runtime.shutdown(50 * MOMENT).remaining.len(), 1);
}
