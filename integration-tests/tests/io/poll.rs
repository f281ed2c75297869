//! `io::poll`, on descriptors that are only borrowed.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use fiber_bridge::io::{self, Async, PollFd};
use fiber_bridge::{Runtime, fiber};
use futures::FutureExt;
use integration_tests::{on_every_host, with_deadline};

on_every_host! {
    fn it_ends_when_any_descriptor_is_ready() {
        let ((quiet, _other), (near, mut far)) = (pair(), pair());
        let fds = [PollFd::readable(quiet.as_fd()), PollFd::readable(near.as_fd())];
        assert!(fiber::timeout(Duration::from_millis(5), || io::poll(&fds)).is_err());
        far.write_all(b"x").unwrap();
        io::poll(&fds).unwrap();
        io::poll(&fds).unwrap();
        io::poll(&[PollFd::readable(tempfile::tempfile().unwrap().as_fd())]).unwrap();
    }
}

#[test]
fn a_descriptor_that_epoll_refuses_is_as_ready_as_the_kernel_says() {
    let files = [tempfile::tempfile().unwrap(), std::fs::File::open("/dev/null").unwrap()];
    let all = [libc::POLLIN, libc::POLLOUT, libc::POLLRDNORM, libc::POLLWRNORM, libc::POLLPRI, 0];
    for (file, events) in files.iter().flat_map(|file| all.map(|events| (file, events))) {
        let mut entry = libc::pollfd { fd: file.as_raw_fd(), events, revents: 0 };
        // SAFETY: the pointer is to one entry.
        let is_ready = unsafe { libc::poll(&mut entry, 1, 0) } == 1;
        let ours = io::poll_async(&[PollFd::new(file.as_fd(), events)]).now_or_never();
        assert_eq!(ours.map(Result::unwrap).is_some(), is_ready, "{events:#x}");
    }
}

fn pair() -> (UnixStream, UnixStream) {
    UnixStream::pair().unwrap()
}

fn on_one_worker(test: impl FnOnce() + Send + 'static) {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).build().unwrap();
        runtime.spawn_fiber(test).join().unwrap();
        assert_eq!(runtime.handle().metrics().workers[0].descriptors, 0);
    });
}

#[test]
fn waiters_for_different_events_share_a_descriptor_with_its_owner() {
    on_one_worker(|| {
        let (near, mut far) = pair();
        let near = Async::new(near).unwrap();
        let (first, second) = ([PollFd::readable(near.as_fd())], [PollFd::new(near.as_fd(), 0)]);
        let write = async { far.write_all(b"x") };
        let all = async {
            let (reader, bystander) = (io::poll_async(&first), io::poll_async(&second));
            futures::try_join!(near.readable_async(), reader, bystander, write)
        };
        fiber::block_on(all).unwrap();
    });
}

#[test]
fn a_reused_number_fails_the_old_waiter_and_serves_the_new_one() {
    on_one_worker(|| {
        let ((old, _old_peer), (new, mut new_peer)) = (pair(), pair());
        let fds = [PollFd::readable(old.as_fd())];
        let mut before = Box::pin(io::poll_async(&fds));
        assert!((&mut before).now_or_never().is_none());
        // SAFETY: both are open, and `old` goes on owning its number.
        assert!(unsafe { libc::dup2(new.as_raw_fd(), old.as_raw_fd()) } >= 0);
        new_peer.write_all(b"x").unwrap();
        io::poll(&fds).unwrap();
        assert_eq!(fiber::block_on(before).unwrap_err().raw_os_error(), Some(libc::EBADF));
    });
}

#[test]
fn a_wait_outlives_the_runtime_that_it_began_on() {
    with_deadline(|| {
        let (near, mut far) = pair();
        let fds = [PollFd::readable(near.as_fd())];
        let mut wait = Box::pin(io::poll_async(&fds));
        let runtime = Runtime::builder().workers(1).build().unwrap();
        assert!(runtime.block_on(async { (&mut wait).now_or_never().is_none() }));
        drop(runtime);
        far.write_all(b"x").unwrap();
        fiber::block_on(wait).unwrap();
    });
}
