//! Hooked fibers that share a thread, or a listener.

use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use fiber_bridge::{Runtime, fiber};
use integration_tests::with_deadline;

use crate::fixture::*;

#[test]
fn each_fiber_sees_its_own_errno() {
    in_fiber(|| {
        let fails = |fd: i32, expected| {
            (0..20).all(|_| {
                // SAFETY: the buffer holds one byte, and the address is this thread's `errno`.
                unsafe {
                    let failed = libc::read(fd, [0_u8].as_mut_ptr().cast(), 1) == -1;
                    // A call that succeeds leaves it, whatever the neighbours do meanwhile.
                    libc::usleep(1000);
                    failed && *libc::__errno_location() == expected
                }
            })
        };
        let (near, _far) = tcp();
        near.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let cases = [(near.as_raw_fd(), libc::EAGAIN), (-1, libc::EBADF)];
        let fibers = cases.map(|(fd, expected)| blocked_in(move || fails(fd, expected)));
        assert_eq!(fibers.map(|fiber| fiber.join().unwrap()), [true; 2]);
    });
}

#[test]
fn acceptors_on_several_workers_never_hold_one() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(4).build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let test = move || {
            let acceptors = [0, 1, 2, 3].map(|worker| {
                let listener = listener.try_clone().unwrap();
                let accept =
                    move || hooked(|| listener.incoming().take_while(Result::is_ok).count());
                fiber::Builder::new().worker(worker).spawn(accept).unwrap()
            });
            for _ in 0..200 {
                assert_eq!(hooked(|| read_byte(TcpStream::connect(address).unwrap())), Ok(None));
            }
            // One that had lost a race and blocked in the kernel would never see this.
            acceptors.iter().for_each(|acceptor| acceptor.cancel());
            acceptors.into_iter().map(|acceptor| acceptor.join().unwrap_or(0)).sum::<usize>()
        };
        assert_eq!(runtime.spawn_fiber(test).join().unwrap(), 200);
    });
}
