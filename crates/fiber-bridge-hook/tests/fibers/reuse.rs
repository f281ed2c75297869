//! A descriptor is closed while a fiber waits on it, and its number is used again. Each test has a
//! process to itself, so that it decides who gets the number.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::thread;

use fiber_bridge::fiber;
use integration_tests::passes_in_child;
use libc::EBADF;

use crate::fixture::*;

fn borrowed(fd: RawFd) -> ManuallyDrop<UnixStream> {
    // SAFETY: it is never closed through this, and using it after a close is the point.
    ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) })
}

/// Ways to make `number` stand for the file of `new`.
const REPLACEMENTS: [fn(new: RawFd, number: RawFd); 5] = {
    fn take(new: RawFd, number: RawFd) {
        // SAFETY: it only makes a descriptor.
        assert_eq!(unsafe { libc::fcntl(new, libc::F_DUPFD, number) }, number);
    }
    // SAFETY: the tests own both descriptors.
    unsafe {
        [
            |new, number| take(new, number + libc::close(number)),
            |new, number| take(new, number + libc::close_range(number as _, number as _, 0)),
            |new, number| _ = libc::dup2(new, number),
            |new, number| _ = libc::dup3(new, number, libc::O_CLOEXEC),
            |new, number| {
                thread::spawn(move || take(new, number + libc::close(number))).join().unwrap()
            },
        ]
    }
};

#[test]
fn the_old_waiters_fail_and_the_new_descriptor_works() {
    passes_in_child(|| {
        for replace in REPLACEMENTS {
            in_fiber(move || {
                let ((old, mut old_peer), (new, mut peer)) = (pair(), pair());
                // A duplicate keeps the old file, and its events, alive.
                let (_duplicate, number) = (old.try_clone().unwrap(), old.into_raw_fd());
                let reader = blocked_in(move || read_byte(&*borrowed(number)));
                let poller = blocked_in(move || poll(&[number]));
                peer.write_all(b"a").unwrap();
                replace(new.as_raw_fd(), number);
                assert_eq!(reader.join().unwrap(), Err(EBADF));
                assert_eq!(poller.join().unwrap(), Ok(libc::POLLNVAL));

                let next = blocked_in(move || [(); 2].map(|()| read_byte(&*borrowed(number))));
                old_peer.write_all(b"old").unwrap();
                fiber::sleep(std::time::Duration::from_millis(2));
                peer.write_all(b"b").unwrap();
                assert_eq!(next.join().unwrap(), [Ok(Some(b'a')), Ok(Some(b'b'))]);
            });
        }
    });
}

#[test]
fn a_close_that_no_hook_sees_is_noticed_at_the_next_wait() {
    passes_in_child(|| {
        in_fiber(|| {
            let (old, _old_peer) = pair();
            let number = old.into_raw_fd();
            let first = blocked_in(move || read_byte(&*borrowed(number)));
            // SAFETY: the test owns the descriptor.
            unsafe { libc::syscall(libc::SYS_close, number) };
            let (new, mut peer) = pair();
            assert_eq!(new.as_raw_fd(), number);
            let second = blocked_in(move || read_byte(&new));
            peer.write_all(b"x").unwrap();
            assert_eq!(
                (first.join().unwrap(), second.join().unwrap()),
                (Err(EBADF), Ok(Some(b'x')))
            );
        });
    });
}

#[test]
fn a_close_that_races_the_wake_up_never_lets_the_old_call_read_the_new_file() {
    passes_in_child(|| {
        let runtime = one_worker();
        for _ in 0..500 {
            let ((old, mut old_peer), (new, mut peer)) = (pair(), pair());
            let number = old.as_raw_fd();
            peer.write_all(b"n").unwrap();
            let start = move || blocked_in(move || read_byte(&*borrowed(number)));
            let reader = runtime.spawn_fiber(start).join().unwrap();
            old_peer.write_all(b"o").unwrap();
            // SAFETY: `old` goes on owning the number.
            unsafe { libc::dup2(new.as_raw_fd(), number) };
            let result = reader.join().unwrap();
            assert!(matches!(result, Ok(Some(b'o')) | Err(EBADF)), "{result:?}");
        }
    });
}

fn pair() -> (UnixStream, UnixStream) {
    UnixStream::pair().unwrap()
}
