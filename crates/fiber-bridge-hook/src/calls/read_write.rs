//! The calls that take any kind of descriptor.

use std::os::fd::AsRawFd;
use std::{io, ptr};

use libc::{c_int, c_void, iovec, size_t, ssize_t};

use super::transfer::{Step, leave_to_kernel, transfer};
use super::{receive, send, vectors};
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{checked, hold_thread, hooks, is, pass};
use crate::thread::interrupt::admitting_handlers;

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
            return leave_to_kernel(Fd(fd), Direction::Out);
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
        return pass();
    }
    if kind == Kind::Device {
        return leave_to_kernel(fd, direction);
    }
    let fills = kind == Kind::Pipe && direction == Direction::Out;
    let call = |fd, buffers: &[iovec], flags| {
        let call = if direction == Direction::In { libc::preadv2 } else { libc::pwritev2 };
        // SAFETY: passed on to the caller. An offset of -1 makes it `readv` or `writev`.
        checked(unsafe { call(fd, buffers.as_ptr(), buffers.len() as c_int, -1, flags) })
    };
    transfer(fd, kind, direction, |progress| {
        let rest = vectors::window(buffers, progress.done, usize::MAX);
        let moved = match call(fd.0, &rest, libc::RWF_NOWAIT) {
            // As on a named pipe, and on every pipe in older kernels. The twin is not kept across a
            // wait, since a child that is forked meanwhile would keep the pipe open.
            Err(error) if is(&error, libc::EOPNOTSUPP) && kind == Kind::Pipe => {
                match fd.nonblocking_twin() {
                    Ok(twin) => call(twin.as_raw_fd(), &rest, 0),
                    Err(_) if progress.done == 0 => hold_thread(),
                    Err(_) => admitting_handlers(|| call(fd.0, &rest, 0)).unwrap_or(Ok(0)),
                }
            }
            Err(error) if is(&error, libc::EOPNOTSUPP) => match direction {
                Direction::In if fd.is_event_queue() => fd.if_ready(libc::POLLIN, &real),
                _ => leave_to_kernel(fd, direction),
            },
            result => result,
        };
        Ok(Step::after(progress.done, moved?, |done| fills && done < total))
    })
}
