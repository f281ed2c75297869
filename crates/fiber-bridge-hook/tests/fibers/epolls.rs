//! A wait in an epoll instance ends whatever the worker that watches it is doing.

use std::io::{self, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;

use fiber_bridge::{JoinHandle, Runtime, fiber};
use integration_tests::probe::until_waiting;
use integration_tests::process::set_limit;
use integration_tests::{passes_in_child, with_deadline};

use crate::fixture::*;

/// Returns a call that waits in an epoll instance, and the pipe that ends the wait.
fn waiter() -> (impl FnOnce() -> Result<i32, i32> + Send, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    (move || epoll(&[reader.as_raw_fd()]), writer)
}

fn blocked_waiter() -> (JoinHandle<Result<i32, i32>>, PipeWriter) {
    let (wait, writer) = waiter();
    (blocked_in(wait), writer)
}

#[test]
fn each_of_many_ends_at_its_own_event() {
    in_fiber(|| {
        let mut waiters: Vec<_> = (0..100).map(|_| blocked_waiter()).collect();
        for round in 0..300 {
            let (woken, mut writer) = waiters.swap_remove(round * 7 % 100);
            writer.write_all(b"x").unwrap();
            assert_eq!(woken.join().unwrap(), Ok(1));
            assert!(waiters.iter().all(|(other, _)| !other.is_finished()));
            waiters.push(blocked_waiter());
        }
    });
}

#[test]
fn a_worker_that_is_never_idle_sees_the_event() {
    in_fiber(|| {
        let (waiter, mut writer) = blocked_waiter();
        writer.write_all(b"x").unwrap();
        while !waiter.is_finished() {
            fiber::yield_now();
        }
        assert_eq!(waiter.join().unwrap(), Ok(1));
    });
}

#[test]
fn a_worker_that_is_held_does_not_hide_the_event() {
    in_fiber(|| {
        let ((wait, mut writer), (sender, outcome)) = (waiter(), mpsc::channel());
        let _waiter = blocked_in(move || sender.send(wait()));
        writer.write_all(b"x").unwrap();
        assert_eq!(outcome.recv(), Ok(Ok(1)));
    });
}

#[test]
fn a_worker_that_no_thread_plays_does_not_hide_the_event() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(2).use_caller(true).build().unwrap();
        for _ in 0..20 {
            let (waiter, mut writer) = runtime.block_on(async { blocked_waiter() });
            until_waiting(runtime.handle(), &waiter);
            writer.write_all(b"x").unwrap();
            assert_eq!(waiter.join().unwrap(), Ok(1));
        }
    });
}

#[test]
fn the_event_is_seen_although_the_kernel_refuses_to_poll() {
    passes_in_child(|| {
        in_fiber(|| {
            let (waiter, mut writer) = blocked_waiter();
            // `poll` takes no more descriptors than a process may open.
            set_limit(libc::RLIMIT_NOFILE, 1);
            writer.write_all(b"x").unwrap();
            assert_eq!(waiter.join().unwrap(), Ok(1));
        });
    });
}
