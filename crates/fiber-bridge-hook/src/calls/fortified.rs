//! What `_FORTIFY_SOURCE` calls in place of the plain functions. glibc's own go straight to the
//! kernel once they have checked the buffer's size.

use libc::{
    c_int, c_void, nfds_t, pollfd, sigset_t, size_t, sockaddr, socklen_t, ssize_t, timespec,
};

use fiber_bridge::interpose;

use crate::hook::{Answer, errno, hooks};

unsafe extern "C" {
    safe fn __chk_fail() -> !;
}

hooks! {
    fn __read_chk(fd: c_int, buffer: *mut c_void, length: size_t, room: size_t) -> ssize_t {
        plain(length <= room, || libc::read(fd, buffer, length))
    }

    fn __recv_chk(
        fd: c_int, buffer: *mut c_void, length: size_t, room: size_t, flags: c_int,
    ) -> ssize_t {
        plain(length <= room, || libc::recv(fd, buffer, length, flags))
    }

    fn __recvfrom_chk(
        fd: c_int, buffer: *mut c_void, length: size_t, room: size_t, flags: c_int,
        from: *mut sockaddr, from_length: *mut socklen_t,
    ) -> ssize_t {
        plain(length <= room, || libc::recvfrom(fd, buffer, length, flags, from, from_length))
    }

    fn __poll_chk(entries: *mut pollfd, count: nfds_t, milliseconds: c_int, room: size_t) -> c_int {
        plain(fits(count, room), || libc::poll(entries, count, milliseconds))
    }

    fn __ppoll_chk(
        entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t,
        room: size_t,
    ) -> c_int {
        plain(fits(count, room), || libc::ppoll(entries, count, timeout, mask))
    }
}

fn fits(count: nfds_t, room: size_t) -> bool {
    count as usize <= room / size_of::<pollfd>()
}

/// Makes the call through the plain function's hook, or ends the process as glibc does.
fn plain<T>(fits: bool, call: impl FnOnce() -> T) -> Answer<T> {
    if !fits {
        __chk_fail();
    }
    Answer(interpose::resume(call), Some(errno()))
}
