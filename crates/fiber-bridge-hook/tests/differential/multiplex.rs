//! `poll`, `select` and `epoll_wait`.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, null, null_mut};

use libc::{EBADF, EINVAL, POLLIN, POLLOUT, POLLPRI, pollfd, timespec, timeval};

use crate::harness::{BRIEF, alike, blocked_in, timing_out, when_blocked, when_held};
use crate::sys::*;

const MILLISECONDS: i32 = BRIEF.as_millis() as i32;
const TIME: timespec = timespec { tv_sec: 0, tv_nsec: BRIEF.as_nanos() as i64 };

fn poll(fds: &[(RawFd, i16)], milliseconds: i32) -> (Outcome, Vec<i16>) {
    let mut all: Vec<_> =
        fds.iter().map(|&(fd, events)| pollfd { fd, events, revents: -1 }).collect();
    let ready = call!(poll(all.as_mut_ptr(), all.len() as _, milliseconds));
    (ready, all.iter().map(|entry| entry.revents).collect())
}

/// An `fd_set`.
type Set = [u64; 16];

fn set(fds: &[RawFd]) -> Set {
    let mut set = [0; 16];
    fds.iter().for_each(|&fd| set[fd as usize / 64] |= 1 << (fd % 64));
    set
}

fn select(count: i32, sets: &mut [Set; 3], timeout: *mut timeval) -> Outcome {
    let [read, write, except] = sets.each_mut().map(|set| ptr::from_mut(set).cast());
    call!(select(count, read, write, except, timeout))
}

#[test]
fn poll_reports_each_entry() {
    let seen = alike(|| {
        let ((near, far), (quiet, _other), file) = (tcp(), unix(), tempfile::tempfile().unwrap());
        let (fd, quiet, file) = (near.as_raw_fd(), quiet.as_raw_fd(), file.as_raw_fd());
        let fds = [(quiet, POLLIN), (-1, POLLIN), (fd, POLLIN), (fd, POLLPRI), (file, POLLPRI)];
        let (at_once, timed_out) = (poll(&fds, 0), timing_out(|| poll(&fds, MILLISECONDS)));
        let sender = when_blocked(move || (write(&far, b"x"), far));
        let readable = poll(&fds, -1);
        let (_, far) = sender.join();
        let _sender = when_blocked(move || (far.send_out_of_band(b"!"), far));
        [at_once, timed_out, readable, poll(&fds[3..], -1), poll(&[(fd, POLLOUT), (999, 0)], -1)]
    });
    assert_eq!(seen.clone().map(|it| it.0), [0, 0, 1, 1, 2].map(Ok));
    assert_eq!(seen[2].1, [0, 0, POLLIN, 0, 0]);
}

#[test]
fn poll_sees_a_hang_up_that_it_did_not_ask_for() {
    let seen = alike(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        when_blocked(move || drop(writer));
        poll(&[(reader.as_raw_fd(), 0)], -1)
    });
    assert_eq!(seen, (Ok(1), vec![libc::POLLHUP]));
}

#[test]
fn with_no_descriptors_they_sleep_and_check_their_times() {
    let seen = alike(|| {
        let (none, bad) = (null_mut(), timespec { tv_sec: 0, tv_nsec: 1_000_000_000 });
        let mut time = timeval { tv_sec: 0, tv_usec: BRIEF.as_micros() as i64 };
        [
            timing_out(|| call!(poll(null_mut(), 0, MILLISECONDS))),
            timing_out(|| call!(ppoll(null_mut(), 0, &TIME, null()))),
            timing_out(|| call!(select(0, none, none, none, &mut time))),
            timing_out(|| call!(pselect(0, none, none, none, &TIME, null()))),
            Ok(time.tv_usec as usize),
            call!(poll(null_mut(), 1, -1)),
            call!(ppoll(null_mut(), 0, &bad, null())),
            call!(pselect(0, none, none, none, &bad, null())),
            call!(select(0, none, none, none, &mut timeval { tv_sec: -1, tv_usec: 0 })),
            call!(select(-1, none, none, none, null_mut())),
        ]
    });
    assert_eq!((&seen[..5], &seen[6..]), (&[Ok(0); 5][..], &[Err(EINVAL); 4][..]));
}

#[test]
fn select_rewrites_its_sets_and_its_timeout() {
    // The second is how many programs say "all".
    for count in [1024, 1 << 20] {
        let seen = alike(move || {
            let ((near, far), (quiet, _other)) = (tcp(), unix());
            let (fd, quiet) = (near.as_raw_fd(), quiet.as_raw_fd());
            let _sender = when_blocked(move || (write(&far, b"x"), far));
            let mut sets = [set(&[fd, quiet]), set(&[]), set(&[fd])];
            let mut time = timeval { tv_sec: 1000, tv_usec: 0 };
            let ready = select(count, &mut sets, &mut time);
            (ready, sets == [set(&[fd]), set(&[]), set(&[])], (800..1000).contains(&time.tv_sec))
        });
        assert_eq!(seen, (Ok(1), true, true));
    }
}

#[test]
fn select_outlasts_a_hang_up_that_it_does_not_report_and_refuses_a_closed_descriptor() {
    let seen = alike(|| {
        let (reader, _) = std::io::pipe().unwrap();
        let asked = [set(&[]), set(&[]), set(&[reader.as_raw_fd()])];
        let (mut sets, mut time) = (asked, timeval { tv_sec: 0, tv_usec: 30_000 });
        let timed_out = (timing_out(|| select(1024, &mut sets, &mut time)), sets == [[0; 16]; 3]);
        drop(reader);
        sets = asked;
        (timed_out, select(1024, &mut sets, null_mut()), sets == asked)
    });
    assert_eq!(seen, ((Ok(0), true), Err(EBADF), true));
}

#[test]
fn a_signal_mask_lets_a_pending_signal_in() {
    extern "C" fn ignore(_: i32) {}

    let seen = alike(|| {
        // SAFETY: the handler does nothing, and all zeros are an empty set.
        let (mut blocked, open): (libc::sigset_t, libc::sigset_t) = unsafe {
            libc::signal(libc::SIGUSR1, ignore as *const () as usize);
            std::mem::zeroed()
        };
        call!(sigaddset(&mut blocked, libc::SIGUSR1)).unwrap();
        call!(pthread_sigmask(libc::SIG_BLOCK, &blocked, null_mut())).unwrap();
        let (process, thread, none) = (std::process::id(), call!(gettid()).unwrap(), null_mut());
        let send = move || call!(syscall(libc::SYS_tgkill, process, thread, libc::SIGUSR1));
        let signal = || when_held(send);
        signal();
        let polled = call!(ppoll(null_mut(), 0, null(), &open));
        signal();
        [polled, call!(pselect(0, none, none, none, null(), &open))]
    });
    assert_eq!(seen, [Err(libc::EINTR); 2]);
}

#[test]
fn epoll_wait_reports_an_edge_once() {
    let seen = alike(|| {
        // SAFETY: the descriptor is new.
        let epoll = unsafe { OwnedFd::from_raw_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC)) };
        let ((near, far), fd) = (unix(), epoll.as_raw_fd());
        let mut event =
            libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: 77 };
        call!(epoll_ctl(fd, libc::EPOLL_CTL_ADD, near.as_raw_fd(), &mut event)).unwrap();
        event.u64 = 0;
        let mut wait = |fd, room, time| call!(epoll_wait(fd, &mut event, room, time));
        let sender = when_blocked(move || (write(&far, b"x"), far));
        let first = wait(fd, 1, -1);
        let _far = sender.join();
        let again = timing_out(|| wait(fd, 1, MILLISECONDS));
        ([first, again, wait(fd, 0, -1), wait(near.as_raw_fd(), 1, -1), wait(-1, 1, -1)], event.u64)
    });
    assert_eq!(seen, ([Ok(1), Ok(0), Err(EINVAL), Err(EINVAL), Err(EBADF)], 77));
}

#[test]
fn any_number_of_epolls_may_wait_for_one_file() {
    let seen = alike(|| {
        let (near, far) = unix();
        let shared = near.as_raw_fd();
        let client = |way: usize| {
            // SAFETY: the descriptor is new.
            let epoll = unsafe { OwnedFd::from_raw_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC)) };
            let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
            blocked_in(move || {
                let fd = epoll.as_raw_fd();
                call!(epoll_ctl(fd, libc::EPOLL_CTL_ADD, shared, &mut event))?;
                match way % 4 {
                    0 => call!(epoll_wait(fd, &mut event, 1, -1)),
                    1 => call!(epoll_pwait(fd, &mut event, 1, -1, null())),
                    2 => call!(epoll_pwait2(fd, &mut event, 1, null(), null())),
                    _ => poll(&[(fd, POLLIN)], -1).0,
                }
            })
        };
        let clients: Vec<_> = (0..330).map(client).collect();
        write(&far, b"x").unwrap();
        clients.into_iter().map(|client| client.join()).sum::<Outcome>()
    });
    assert_eq!(seen, Ok(330));
}
