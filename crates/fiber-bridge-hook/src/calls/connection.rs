//! Making and accepting connections.

use std::{io, mem};

use libc::{c_int, sockaddr, socklen_t};

use super::transfer::{Step, transfer};
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{checked, fail, hooks, is};

hooks! {
    fn connect(fd: c_int, to: *const sockaddr, length: socklen_t) -> c_int {
        establish(Fd(fd), || checked(libc::connect(fd, to, length)))
    }

    fn accept(fd: c_int, from: *mut sockaddr, length: *mut socklen_t) -> c_int {
        take_connection(Fd(fd), || checked(libc::accept(fd, from, length)))
    }

    fn accept4(fd: c_int, from: *mut sockaddr, length: *mut socklen_t, flags: c_int) -> c_int {
        let real = || checked(libc::accept4(fd, from, length, flags));
        if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
            return real();
        }
        take_connection(Fd(fd), real)
    }
}

/// The second `connect` of a socket reports how the first has ended, and leaves the socket in the
/// state that one blocking call would.
fn establish(fd: Fd, connect: impl Fn() -> io::Result<c_int>) -> io::Result<c_int> {
    if !fd.is_blocking() || fd.kind() != Kind::Socket {
        return connect();
    }
    let mut under_way = false;
    let result = transfer(fd, Kind::Socket, Direction::Connect, |_| {
        // After a `shutdown` from elsewhere, another `connect` would start again.
        if under_way
            && fd.events(0) & (libc::POLLERR | libc::POLLHUP) != 0
            && let Some(error @ 1..) = fd.option(libc::SO_ERROR)
        {
            dissolve(fd);
            return fail(error);
        }
        let result = fd.nonblocking(&connect);
        under_way |= result.as_ref().is_err_and(|error| is(error, libc::EINPROGRESS));
        match result {
            // Protocols other than TCP report their success in this way.
            Err(error) if under_way && is(&error, libc::EISCONN) => Ok(Step::Finished(0)),
            result => result.map(|_| Step::Finished(0)),
        }
    });
    if under_way && result.as_ref().is_err_and(|error| is(error, libc::ECANCELED)) {
        dissolve(fd);
    }
    result.map(|_| 0)
}

/// Makes a socket unconnected, with no error pending.
fn dissolve(fd: Fd) {
    // SAFETY: all zeros are a valid address, of the family `AF_UNSPEC`.
    unsafe { libc::connect(fd.0, &mem::zeroed(), size_of::<sockaddr>() as socklen_t) };
    fd.option(libc::SO_ERROR);
}

fn take_connection(fd: Fd, accept: impl Fn() -> io::Result<c_int>) -> io::Result<c_int> {
    if !fd.is_blocking() || fd.option(libc::SO_ACCEPTCONN) != Some(1) {
        return accept();
    }
    let take = || Ok(Step::Finished(accept()? as usize));
    let taken = transfer(fd, Kind::Socket, Direction::In, |_| fd.if_ready(libc::POLLIN, take));
    taken.map(|connection| connection as c_int)
}
