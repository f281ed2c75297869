//! A job that holds its thread is reported.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use fiber_bridge::runtime::{JobKind, Stall};
use fiber_bridge::{BlockingGet, Promise, Runtime, fiber};
use integration_tests::probe::{Count, hold_back, occupy, runtime, until_waiting, wait_forever};
use integration_tests::{DEADLINE, eventually, passes_in_child, process, warnings, with_deadline};

const THRESHOLD: Duration = Duration::from_millis(30);

fn watched(workers: usize) -> (Runtime, mpsc::Receiver<Stall>) {
    let (sender, stalls) = mpsc::channel();
    let builder = Runtime::builder().name("watched").workers(workers).stall_threshold(THRESHOLD);
    (builder.on_stall(move |stall| drop(sender.send(stall.clone()))).build().unwrap(), stalls)
}

#[test]
fn a_report_says_who_where_and_how_long() {
    with_deadline(|| {
        let (runtime, stalls) = watched(2);
        let held = occupy(&runtime, 1);
        let stall = stalls.recv().unwrap();
        assert_eq!((stall.runtime.as_str(), stall.worker), ("watched", 1));
        assert_eq!((stall.job.kind, stall.job.name.as_deref()), (JobKind::Fiber, Some("occupier")));
        assert!(stall.duration >= THRESHOLD);
        assert!(stalls.recv_timeout(3 * THRESHOLD).is_err(), "one turn is reported once");
        drop(held);

        let (release, released) = mpsc::channel::<()>();
        let (task, line) = (runtime.spawn(async move { released.recv() }), line!());
        let stall = stalls.iter().find(|stall| stall.job.id == task.id()).unwrap();
        let site = stall.job.spawned_at;
        assert_eq!((stall.job.kind, site.file(), site.line()), (JobKind::Task, file!(), line));
        drop(release);
    });
}

#[test]
fn a_long_wait_for_an_os_lock_is_named_in_the_log() {
    passes_in_child(|| {
        let warnings = warnings();
        let runtime = Runtime::builder().workers(1).stall_threshold(THRESHOLD).build().unwrap();
        let lock = Arc::new(Mutex::new(()));
        let spawn = |name| {
            let lock = lock.clone();
            let job = fiber::Builder::new().name(name).spawn_on(runtime.handle(), move || {
                let _guard = lock.lock();
                wait_forever();
            });
            job.unwrap()
        };
        until_waiting(runtime.handle(), &spawn("holder"));
        spawn("wanter");
        let report = warnings.iter().find(|line| line.contains("\"wanter\"")).unwrap();
        assert!(report.contains("worker 0") && report.contains(file!()), "{report}");
        assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
    });
}

#[test]
fn many_short_spells_add_up_to_a_report() {
    with_deadline(|| {
        let (runtime, stalls) = watched(1);
        let dozer = runtime.spawn_fiber(|| {
            loop {
                thread::sleep(THRESHOLD / 6);
                fiber::yield_now();
            }
        });
        let stall = stalls.iter().find(|stall| stall.in_short_spells).unwrap();
        assert!(stall.job.id == dozer.id() && stall.duration >= THRESHOLD, "{stall}");
    });
}

#[test]
fn a_job_that_holds_the_loggers_lock_is_reported_on_standard_error() {
    struct Stuck;
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    impl log::Log for Stuck {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, _: &log::Record<'_>) {
            CALLS.fetch_add(1, SeqCst);
            loop {
                thread::park();
            }
        }
        fn flush(&self) {}
    }
    let stderr = passes_in_child(|| {
        log::set_logger(&Stuck).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let builder = Runtime::builder().name("mute").workers(1).stall_threshold(THRESHOLD);
        let runtime = ManuallyDrop::new(builder.build().unwrap());
        runtime.spawn_fiber(|| log::warn!("for ever"));
        eventually("the logger was tried", || CALLS.load(SeqCst) == 2);
        eventually("the watchdog wrote", || process::bytes_written("mute-watchdog") > 200);
    });
    assert!(stderr.contains("has been held") && stderr.contains(file!()), "{stderr}");
}

#[test]
fn it_survives_a_callback_that_panics() {
    with_deadline(|| {
        let reports = Count::new();
        let counted = reports.clone();
        let builder =
            Runtime::builder().workers(1).stall_threshold(THRESHOLD).on_stall(move |_| {
                counted.bump();
                crate::panics::fail("callback");
            });
        let runtime = builder.build().unwrap();
        for _ in 0..2 {
            let (before, _held) = (reports.get(), occupy(&runtime, 0));
            reports.reaches(before + 1);
        }
    });
}

#[test]
fn a_runtime_with_nothing_to_do_never_wakes() {
    passes_in_child(|| {
        let runtime = Runtime::builder().name("idle").workers(3).build().unwrap();
        let (_promise, future) = Promise::<()>::pair();
        runtime.spawn_fiber(|| future.blocking_get());
        let nap = |_| runtime.spawn_fiber(|| fiber::sleep(Duration::from_millis(1)));
        futures::future::join_all((0..100).map(nap)).blocking_get();
        eventually("every thread slept for half a second", || {
            let before = process::context_switches("idle-");
            thread::sleep(Duration::from_millis(500));
            process::sleeping_threads("idle-") == 4 && process::context_switches("idle-") == before
        });
    });
}

#[test]
fn a_worker_that_is_awake_is_not_woken_through_the_kernel() {
    passes_in_child(|| {
        let runtime = runtime(1);
        let held = hold_back(&runtime);
        let this = thread::Builder::new().name("spawner".into());
        let handle = runtime.handle().clone();
        let spawner = this.spawn(move || {
            let on_worker = || fiber::Builder::new().worker(0).spawn_on(&handle, || ()).unwrap();
            (0..1000).for_each(|_| drop([handle.spawn(async {}), on_worker()]));
            process::bytes_written("spawner")
        });
        assert_eq!(spawner.unwrap().join().unwrap(), 0);
        drop(held);
    });
}
