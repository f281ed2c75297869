//! What `_FORTIFY_SOURCE` calls in place of the plain functions. glibc's own go straight to the
//! kernel once they have checked the buffer's size, so they get only the calls that fail that check.

use libc::{
    c_int, c_void, nfds_t, pollfd, sigset_t, size_t, sockaddr, socklen_t, ssize_t, timespec,
};

use crate::hook::hooks;

// The hooks of the plain functions. `pthread_cancel` may unwind them, which the declarations of the
// `libc` crate rule out.
unsafe extern "C-unwind" {
    fn read(_: c_int, _: *mut c_void, _: size_t) -> ssize_t;
    fn recvfrom(
        _: c_int,
        _: *mut c_void,
        _: size_t,
        _: c_int,
        _: *mut sockaddr,
        _: *mut socklen_t,
    ) -> ssize_t;
    fn recv(_: c_int, _: *mut c_void, _: size_t, _: c_int) -> ssize_t;
    fn poll(_: *mut pollfd, _: nfds_t, _: c_int) -> c_int;
    fn ppoll(_: *mut pollfd, _: nfds_t, _: *const timespec, _: *const sigset_t) -> c_int;
}

hooks! {
    everywhere(real):

    fn __read_chk(fd: c_int, buffer: *mut c_void, length: size_t, room: size_t) -> ssize_t {
        if length <= room { read(fd, buffer, length) } else { real(fd, buffer, length, room) }
    }

    fn __recv_chk(
        fd: c_int, buffer: *mut c_void, length: size_t, room: size_t, flags: c_int,
    ) -> ssize_t {
        match length <= room {
            true => recv(fd, buffer, length, flags),
            false => real(fd, buffer, length, room, flags),
        }
    }

    fn __recvfrom_chk(
        fd: c_int, buffer: *mut c_void, length: size_t, room: size_t, flags: c_int,
        from: *mut sockaddr, from_length: *mut socklen_t,
    ) -> ssize_t {
        match length <= room {
            true => recvfrom(fd, buffer, length, flags, from, from_length),
            false => real(fd, buffer, length, room, flags, from, from_length),
        }
    }

    fn __poll_chk(entries: *mut pollfd, count: nfds_t, milliseconds: c_int, room: size_t) -> c_int {
        match fits(count, room) {
            true => poll(entries, count, milliseconds),
            false => real(entries, count, milliseconds, room),
        }
    }

    fn __ppoll_chk(
        entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t,
        room: size_t,
    ) -> c_int {
        match fits(count, room) {
            true => ppoll(entries, count, timeout, mask),
            false => real(entries, count, timeout, mask, room),
        }
    }
}

fn fits(count: nfds_t, room: size_t) -> bool {
    count as usize <= room / size_of::<pollfd>()
}
