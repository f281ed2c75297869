//! What these tests share.

use std::fs::File;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::panic;

use fiber_bridge::{JoinHandle, Promise, Runtime, fiber};
use integration_tests::with_deadline;

pub fn hooked<T>(body: impl FnOnce() -> T) -> T {
    fiber_bridge_hook::enable(body)
}

pub fn one_worker() -> Runtime {
    Runtime::builder().workers(1).build().unwrap()
}

/// Runs a test in a fiber that is not hooked, on a runtime's only worker.
pub fn in_fiber<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let result = with_deadline(|| one_worker().spawn_fiber(test).join());
    result.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

/// Starts a hooked fiber on the caller's worker, and returns once that has suspended or ended.
pub fn blocked_in<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (started, has_started) = Promise::pair();
    let fiber = fiber::spawn(|| {
        started.set_value(());
        hooked(call)
    });
    fiber::block_on(has_started).unwrap();
    fiber
}

pub fn tcp() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

pub fn errno<T>(result: io::Result<T>) -> Result<T, i32> {
    result.map_err(|error| error.raw_os_error().unwrap())
}

/// The next byte, or `None` at the end.
pub fn read_byte(mut from: impl Read) -> Result<Option<u8>, i32> {
    let mut byte = [0];
    errno(from.read(&mut byte)).map(|count| (count > 0).then_some(byte[0]))
}

/// Polls with no timeout until one of `fds` is readable, and gives the events of the first.
pub fn poll(fds: &[RawFd]) -> Result<i16, i32> {
    poll_for(fds, libc::POLLIN)
}

pub fn poll_for(fds: &[RawFd], events: i16) -> Result<i16, i32> {
    let entry = |&fd| libc::pollfd { fd, events, revents: 0 };
    let mut entries: Vec<_> = fds.iter().map(entry).collect();
    // SAFETY: the pointer and length are those of `entries`.
    match unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, -1) } {
        -1 => errno(Err(io::Error::last_os_error())),
        _ => Ok(entries[0].revents),
    }
}

/// Waits once in an epoll instance that watches `fds`.
pub fn epoll(fds: &[RawFd]) -> Result<i32, i32> {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: the descriptor is new, and each call gets one event.
    unsafe {
        let epoll = File::from_raw_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC));
        for &fd in fds {
            assert_eq!(libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut event), 0);
        }
        match libc::epoll_wait(epoll.as_raw_fd(), &mut event, 1, -1) {
            -1 => errno(Err(io::Error::last_os_error())),
            count => Ok(count),
        }
    }
}
