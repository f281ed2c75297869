//! Where look-ups run.

use std::ffi::{CString, c_char};
use std::net::ToSocketAddrs;
use std::sync::mpsc;
use std::time::Duration;

use fiber_bridge::{Runtime, task};
use integration_tests::{eventually, with_deadline};

use crate::fixture::*;

unsafe extern "C" {
    fn gethostbyname(name: *const c_char) -> *mut libc::hostent;
}

#[test]
fn fifty_look_ups_each_run_on_the_pool() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).max_blocking_threads(1).build().unwrap();
        let (release, released) = mpsc::channel::<()>();
        let occupy = move || drop(task::spawn_blocking(move || released.recv()));
        runtime.spawn_fiber(occupy).join().unwrap();

        let look_up =
            |port| hooked(|| ("localhost", port).to_socket_addrs().unwrap().next().unwrap());
        let fibers: Vec<_> =
            (0..50).map(|port| runtime.spawn_fiber(move || look_up(port))).collect();
        eventually("all are queued", || runtime.handle().metrics().blocking_jobs == 51);
        drop(release);
        for (port, fiber) in (0..).zip(fibers) {
            let address = fiber.join().unwrap();
            assert!(address.ip().is_loopback() && address.port() == port);
        }
    });
}

#[test]
fn a_fibers_host_entry_is_not_overwritten_by_the_next() {
    in_fiber(|| {
        // SAFETY: the name is a C string, and the entry is this fiber's last.
        let look_up = |host: u8| unsafe {
            let entry = gethostbyname(CString::new(format!("127.0.0.{host}")).unwrap().as_ptr());
            std::thread::sleep(Duration::from_millis(10));
            *(*(*entry).h_addr_list).cast::<[u8; 4]>()
        };
        let fibers: Vec<_> = (1..=50).map(|host| blocked_in(move || look_up(host))).collect();
        for (host, fiber) in (1..).zip(fibers) {
            assert_eq!(fiber.join().unwrap(), [127, 0, 0, host]);
        }
    });
}
