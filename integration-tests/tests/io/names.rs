//! Names go to the blocking pool, and numbers do not.

use std::io::ErrorKind;
use std::sync::mpsc;
use std::time::Duration;

use fiber_bridge::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, lookup_host};
use fiber_bridge::{Handle, Runtime, fiber};
use integration_tests::{eventually, on_every_host, with_deadline};

use crate::fixture::runtime;

on_every_host! {
    fn localhost_is_bound_and_connected_to() {
        let listener = TcpListener::bind("localhost:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert!(address.ip().is_loopback());
        let client = TcpStream::connect(("localhost", address.port())).unwrap();
        assert_eq!(client.peer_addr().unwrap(), address);
    }

    fn a_bad_port_is_invalid_input() {
        for bad in ["localhost", "localhost:65536", "127.0.0.1:", ""] {
            assert_eq!(lookup_host(bad).unwrap_err().kind(), ErrorKind::InvalidInput, "{bad}");
        }
    }
}

#[test]
fn numeric_addresses_start_no_thread() {
    with_deadline(|| {
        runtime(1).block_on(async {
            let four = [SocketAddr::from(([127, 0, 0, 1], 80))];
            assert!(lookup_host("127.0.0.1:80").unwrap().eq(four));
            assert!(lookup_host(("127.0.0.1".to_owned(), 80)).unwrap().eq(four));
            assert!(lookup_host((Ipv4Addr::LOCALHOST, 80)).unwrap().eq(four));
            assert!(lookup_host(("::1", 80)).unwrap().eq(lookup_host("[::1]:80").unwrap()));
            assert_eq!(Handle::current().metrics().blocking_threads, 0);
        });
    });
}

#[test]
fn fifty_look_ups_queue_for_the_pool_and_hold_up_no_worker() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).max_blocking_threads(1).build().unwrap();
        let (hold, held) = mpsc::channel::<()>();
        runtime.handle().spawn_blocking(move || held.recv());
        let resolve = |port| move || lookup_host(("localhost", port)).unwrap().next().unwrap();
        let fibers: Vec<_> = (0..50).map(|port| runtime.spawn_fiber(resolve(port))).collect();
        eventually("all were queued", || runtime.handle().metrics().blocking_jobs == 51);

        let hasty = || fiber::timeout(Duration::from_millis(5), || lookup_host("localhost:1"));
        assert!(runtime.spawn_fiber(hasty).join().unwrap().is_err());
        drop(hold);
        assert!(fibers.into_iter().map(|fiber| fiber.join().unwrap().port()).eq(0..50));
    });
}
