//! The edges of a socket's timeouts.

use std::os::fd::AsRawFd;
use std::ptr;
use std::time::Duration;

use libc::{EAGAIN, SOL_SOCKET};

use crate::harness::{BRIEF, alike, when_blocked};
use crate::sys::*;

#[test]
fn a_negative_timeout_has_passed_already_through_any_descriptor() {
    for form in FORMS {
        let seen = alike(move || {
            let ((near, far), overdue) = (unix(), libc::timeval { tv_sec: -1, tv_usec: 0 });
            let (clone, time) = (near.try_clone().unwrap(), ptr::from_ref(&overdue).cast());
            for name in [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO] {
                call!(setsockopt(near.as_raw_fd(), SOL_SOCKET, name, time, 16)).unwrap();
            }
            let empty = form.read(&clone, 1, 0);
            write(&far, b"x").unwrap();
            let short = form.write(&clone, &pattern(4 << 20), 0).map(|count| count < 4 << 20);
            (empty, form.read(&clone, 1, 0), short)
        });
        assert_eq!(seen, (Err(EAGAIN), Ok(b"x".to_vec()), Ok(true)));
    }
}

/// Tries longer and longer timeouts, until one outlasts what the second party does.
fn with_enough_time<T>(case: impl Fn(Duration) -> Result<T, i32>) -> Result<T, i32> {
    (0..9)
        .map(|doublings| case(BRIEF * (1 << doublings)))
        .find(Result::is_ok)
        .unwrap_or(Err(EAGAIN))
}

#[test]
fn at_its_timeout_a_read_takes_less_than_would_have_woken_it() {
    let case = |timeout| {
        let ((near, far), mark) = (tcp(), ptr::from_ref(&100).cast());
        call!(setsockopt(near.as_raw_fd(), SOL_SOCKET, libc::SO_RCVLOWAT, mark, 4)).unwrap();
        near.set_read_timeout(Some(timeout)).unwrap();
        let sender = when_blocked(move || (write(&far, b"hello"), far));
        (read(&near, 100), sender.join()).0
    };
    assert_eq!(alike(move || with_enough_time(case)), Ok(b"hello".to_vec()));
}

#[test]
fn at_its_timeout_a_write_takes_less_room_than_would_have_woken_it() {
    let case = |timeout| {
        let (near, far) = unix();
        while Form::Flags.write(&near, &[0; 1000], libc::MSG_DONTWAIT).is_ok() {}
        near.set_write_timeout(Some(timeout)).unwrap();
        let reader = when_blocked(move || (read(&far, 10_000), far));
        (write(&near, &[0; 1000]), reader.join()).0
    };
    assert_eq!(alike(move || with_enough_time(case)), Ok(1000));
}
