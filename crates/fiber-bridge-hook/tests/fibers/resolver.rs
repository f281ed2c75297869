//! Where look-ups run.

use std::ffi::{CString, c_char};
use std::net::ToSocketAddrs;
use std::time::Duration;

use integration_tests::with_deadline;

use crate::fixture::*;

unsafe extern "C" {
    fn gethostbyname(name: *const c_char) -> *mut libc::hostent;
}

#[test]
fn fifty_look_ups_each_hand_their_worker_over() {
    with_deadline(|| {
        let runtime = one_worker();
        let look_up =
            |port| hooked(|| ("localhost", port).to_socket_addrs().unwrap().next().unwrap());
        for port in 0..50 {
            let address = runtime.spawn_fiber(move || look_up(port)).join().unwrap();
            assert!(address.ip().is_loopback() && address.port() == port);
        }
        assert!(runtime.handle().metrics().hand_overs >= 50);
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
