//! `O_NONBLOCK`, which a descriptor shares with its duplicates in this and other processes.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net;

use fiber_bridge::io::Async;
use fiber_bridge::net::UnixStream;

use crate::fixture::is_nonblocking;

#[test]
fn a_descriptor_is_left_as_it_was_found() {
    let uses: [fn(net::UnixStream); 4] = [
        |stream| drop(Async::new(stream).unwrap()),
        |stream| drop(Async::new(stream).unwrap().into_inner()),
        |stream| drop(UnixStream::from_std(stream).unwrap()),
        |stream| drop(UnixStream::from(stream).try_clone().unwrap()),
    ];
    for (index, use_and_drop) in uses.into_iter().enumerate() {
        for was_set in [false, true] {
            let (shared, _far) = net::UnixStream::pair().unwrap();
            shared.set_nonblocking(was_set).unwrap();
            use_and_drop(shared.try_clone().unwrap());
            assert_eq!(is_nonblocking(shared.as_raw_fd()), was_set, "use {index}");
        }
    }
}

#[test]
fn the_flag_stays_until_its_last_user_has_gone() {
    for first_to_go in [0, 1] {
        let (shared, _writer) = io::pipe().unwrap();
        let mut users = Vec::from([(); 2].map(|()| Async::new(shared.try_clone().unwrap())));
        drop(users.remove(first_to_go).unwrap());
        assert!(is_nonblocking(shared.as_raw_fd()));
        drop(users);
        assert!(!is_nonblocking(shared.as_raw_fd()));
    }

    let (shared, _far) = net::UnixStream::pair().unwrap();
    let clone = UnixStream::from(shared.try_clone().unwrap()).try_clone().unwrap();
    assert!(is_nonblocking(shared.as_raw_fd()));
    drop(clone);
    assert!(!is_nonblocking(shared.as_raw_fd()));
}
