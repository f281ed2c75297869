//! Where there are no hooks, the same programs give the same results on kernel threads.

#![cfg(not(hooks))]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use fiber_bridge::{Runtime, fiber};
use fiber_bridge_hook::{BuilderExt, check, enable, virtual_threads};
use integration_tests::with_deadline;

#[test]
fn check_says_what_hooks_need() {
    assert!(check().unwrap_err().to_string().contains("dynamically linked glibc"));
}

#[test]
fn a_blocking_call_does_not_hold_up_the_only_worker() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).hook_all_fibers().build().unwrap();
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let reader = runtime.spawn_fiber(move || {
            fiber::spawn(move || far.write_all(b"hello").unwrap());
            enable(|| near.read(&mut [0; 16]))
        });
        assert_eq!(reader.join().unwrap().unwrap(), 5);
    });
}

#[test]
fn threads_stay_real() {
    assert!(!virtual_threads::enable(|| thread::spawn(fiber::is_fiber)).join().unwrap());
}
