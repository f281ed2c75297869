//! Where the hooks are on.

use std::io::Write;
use std::panic;
use std::time::Duration;

use fiber_bridge::interpose::is_enabled;
use fiber_bridge::{Runtime, fiber, net, task};
use fiber_bridge_hook::{BuilderExt, disable};
use integration_tests::{Host, with_deadline};

use crate::fixture::*;

fn all_hooked() -> Runtime {
    Runtime::builder().workers(1).hook_all_fibers().build().unwrap()
}

#[test]
fn enable_works_on_every_host_that_can_suspend() {
    fiber_bridge_hook::check().unwrap();
    for host in [Host::Fiber, Host::Task, Host::Caller, Host::Tokio, Host::Smol, Host::Futures] {
        host.run(|| {
            let (near, _far) = tcp();
            // Only a wait that has suspended can be interrupted.
            let read = || hooked(|| read_byte(&near));
            assert_eq!(fiber::timeout(Duration::from_millis(1), read), Err(fiber::Elapsed));
        });
    }
}

#[test]
fn single_threaded_tokio_goes_on_during_a_hooked_call() {
    with_deadline(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (near, mut far) = tcp();
        tokio.spawn(async move {
            tokio::time::sleep(Duration::from_millis(5)).await;
            far.write_all(&[is_enabled().into()]).unwrap();
        });
        assert_eq!(tokio.block_on(fiber::run(move || hooked(|| read_byte(&near)))), Ok(Some(0)));
    });
}

#[test]
fn outside_a_fiber_it_only_calls_the_closure() {
    assert!(!hooked(is_enabled));
    assert!(!in_fiber(|| fiber::unblock(|| hooked(is_enabled))));
}

#[test]
fn it_covers_its_closure_and_no_other_job() {
    in_fiber(|| {
        hooked(|| {
            assert!(hooked(is_enabled) && !disable(is_enabled) && is_enabled());
            assert!(!fiber::spawn(is_enabled).join().unwrap());
            assert!(!fiber::unblock(is_enabled) && !fiber::block_on(fiber::run(is_enabled)));
            assert!(is_enabled());
        });
        assert!(panic::catch_unwind(|| hooked(|| panic::resume_unwind(Box::new(())))).is_err());
        assert!(!is_enabled());
    });
}

#[test]
fn a_runtime_can_hook_all_its_fibers() {
    with_deadline(|| {
        let (runtime, (near, mut far)) = (all_hooked(), tcp());
        let reader = runtime.spawn_fiber(move || {
            fiber::spawn(move || far.write_all(b"x"));
            (read_byte(&near), disable(is_enabled), fiber::unblock(is_enabled))
        });
        assert_eq!(reader.join().unwrap(), (Ok(Some(b'x')), false, false));
        let others = async { (is_enabled(), task::spawn_blocking(is_enabled).await.unwrap()) };
        assert_eq!(runtime.spawn(others).join().unwrap(), (false, false));
    });
}

#[test]
fn the_librarys_own_waits_are_unchanged_when_all_fibers_are_hooked() {
    let test = || {
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut near = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (far, _) = listener.accept().unwrap();
        assert!(fiber::timeout(Duration::from_millis(1), || read_byte(&far)).is_err());
        fiber::spawn(move || near.write_all(b"x"));
        assert_eq!(read_byte(&far), Ok(Some(b'x')));

        let sleeper = fiber::spawn(|| fiber::sleep(Duration::MAX));
        fiber::yield_now();
        sleeper.cancel();
        assert!(sleeper.join().unwrap_err().is_cancelled());
    };
    with_deadline(move || all_hooked().spawn_fiber(test).join().unwrap());
}

#[test]
fn a_hooked_sleep_goes_by_a_paused_clock() {
    with_deadline(|| {
        let (runtime, day) =
            (Runtime::builder().start_paused(true).build(), Duration::from_hours(24));
        let sleep = move || {
            let start = fiber_bridge::time::now();
            hooked(|| std::thread::sleep(day));
            fiber_bridge::time::now() - start
        };
        assert!(runtime.unwrap().spawn_fiber(sleep).join().unwrap() >= day);
    });
}
