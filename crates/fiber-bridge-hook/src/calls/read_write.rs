//! The calls that take any kind of descriptor.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use libc::{c_int, c_void, iovec, size_t, ssize_t};

use super::transfer::{Step, transfer, unless_it_would_block};
use super::{receive, send, vectors};
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{checked, hold_thread, hooks, is};

hooks! {
    fn read(fd: c_int, buffer: *mut c_void, length: size_t) -> ssize_t {
        let real = || checked(libc::read(fd, buffer, length));
        if length == 0 {
            return real();
        }
        let result = receive::bytes(fd, buffer, length, 0, ptr::null_mut(), ptr::null_mut());
        or_other(result, Fd(fd), Direction::In, &vectors::single(buffer, length), real)
    }

    fn write(fd: c_int, buffer: *const c_void, length: size_t) -> ssize_t {
        let real = || checked(libc::write(fd, buffer, length));
        if Fd(fd).is_output() {
            return unless_it_would_block(Fd(fd), Direction::Out, real);
        }
        let result = send::bytes(fd, buffer, length, 0, ptr::null(), 0);
        or_other(result, Fd(fd), Direction::Out, &vectors::single(buffer, length), real)
    }

    fn readv(fd: c_int, list: *const iovec, count: c_int) -> ssize_t {
        let real = || checked(libc::readv(fd, list, count));
        let Some(buffers) = not_empty(list, count) else { return real() };
        let result = receive::message(fd, &mut vectors::message(buffers), 0);
        or_other(result, Fd(fd), Direction::In, buffers, real)
    }

    fn writev(fd: c_int, list: *const iovec, count: c_int) -> ssize_t {
        let real = || checked(libc::writev(fd, list, count));
        let Some(buffers) = not_empty(list, count) else { return real() };
        let result = send::message(fd, &vectors::message(buffers), 0);
        or_other(result, Fd(fd), Direction::Out, buffers, real)
    }
}

/// # Safety
///
/// As for [`vectors::borrow`].
unsafe fn not_empty<'a>(list: *const iovec, count: c_int) -> Option<&'a [iovec]> {
    // SAFETY: passed on to the caller.
    unsafe { vectors::borrow(list, count as usize) }.filter(|buffers| vectors::total(buffers) > 0)
}

/// Goes on with a call that was tried as a socket's, which spares sockets a look at their type.
///
/// # Safety
///
/// `buffers` must be valid for a transfer in that direction.
unsafe fn or_other(
    as_socket: io::Result<isize>,
    fd: Fd,
    direction: Direction,
    buffers: &[iovec],
    real: impl Fn() -> io::Result<isize>,
) -> io::Result<isize> {
    if !as_socket.as_ref().is_err_and(|error| is(error, libc::ENOTSOCK)) {
        return as_socket;
    }
    let (kind, total) = (fd.kind(), vectors::total(buffers));
    if kind == Kind::Other || total == 0 || fd.is_output() || !fd.is_blocking() {
        return real();
    }
    if kind == Kind::Device {
        return unless_it_would_block(fd, direction, real);
    }
    let fills = kind == Kind::Pipe && direction == Direction::Out;
    let call = |fd, buffers: &[iovec], flags| {
        let call = if direction == Direction::In { libc::preadv2 } else { libc::pwritev2 };
        // SAFETY: passed on to the caller. An offset of -1 makes it `readv` or `writev`.
        checked(unsafe { call(fd, buffers.as_ptr(), buffers.len() as c_int, -1, flags) })
    };
    let mut twin = None;
    transfer(fd, kind, direction, |progress| {
        let rest = vectors::window(buffers, progress.done, usize::MAX);
        let moved = loop {
            let (through, flags) =
                twin.as_ref().map_or((fd.0, libc::RWF_NOWAIT), |it: &File| (it.as_raw_fd(), 0));
            match call(through, &rest, flags) {
                // As on a named pipe, and on every pipe in older kernels. It shows at the first try.
                Err(error) if is(&error, libc::EOPNOTSUPP) && twin.is_none() => match kind {
                    Kind::Pipe => twin = Some(fd.nonblocking_twin().or_else(|_| hold_thread())?),
                    _ => break fd.if_ready(direction.event(), &real),
                },
                result => break result,
            }
        };
        Ok(Step::after(progress.done, moved?, |done| fills && done < total))
    })
}
