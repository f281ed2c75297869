//! The calls that take any kind of descriptor.

use std::{io, ptr};

use libc::{c_int, c_void, iovec, off_t, size_t, ssize_t};

use super::{receive, send, vectors};
use crate::descriptor::{Fd, Kind};
use crate::hook::{checked, hooks, is};
use crate::transfer::{Direction, Step, transfer};

/// What `sendfile` reads at a time.
const CHUNK: usize = 64 * 1024;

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
            return real();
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

    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, length: size_t) -> ssize_t {
        send_file(Fd(to), Fd(from), offset, length)
    }

    fn sendfile64(to: c_int, from: c_int, offset: *mut off_t, length: size_t) -> ssize_t {
        send_file(Fd(to), Fd(from), offset, length)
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
    let fills = kind == Kind::Pipe && direction == Direction::Out;
    let call = |buffers: &[iovec], flags| {
        let call = if direction == Direction::In { libc::preadv2 } else { libc::pwritev2 };
        // SAFETY: passed on to the caller. An offset of -1 makes it `readv` or `writev`.
        checked(unsafe { call(fd.0, buffers.as_ptr(), buffers.len() as c_int, -1, flags) })
    };
    // A pipe that is writable has room for `PIPE_BUF` bytes.
    let fill = |done| {
        let piece = |moved| call(&vectors::window(buffers, done + moved, libc::PIPE_BUF), 0);
        let mut moved = piece(0)?;
        while done + (moved as usize) < total && fd.events(libc::POLLOUT) == libc::POLLOUT {
            let Ok(more) = piece(moved as usize) else { break };
            moved += more;
        }
        Ok(moved)
    };
    transfer(fd, kind, direction, |progress| {
        let rest = vectors::window(buffers, progress.done, usize::MAX);
        let moved = match call(&rest, libc::RWF_NOWAIT) {
            // As on a named pipe, and on every pipe in older kernels.
            Err(error) if is(&error, libc::EOPNOTSUPP) => {
                fd.if_ready(direction.event(), || if fills { fill(progress.done) } else { real() })
            }
            result => result,
        };
        Ok(Step::after(progress.done, moved?, |done| fills && done < total))
    })
}

/// # Safety
///
/// `offset` must be null, or valid to read and write.
unsafe fn send_file(to: Fd, from: Fd, offset: *mut off_t, length: usize) -> io::Result<isize> {
    // SAFETY: passed on to the caller.
    let real = |length| checked(unsafe { libc::sendfile(to.0, from.0, offset, length) });
    // SAFETY: the call takes no pointer.
    let seek = |by| checked(unsafe { libc::lseek(from.0, by, libc::SEEK_CUR) });
    let kind = to.kind();
    let waits = matches!(kind, Kind::Socket | Kind::Pipe) && !to.is_output() && to.is_blocking();
    if !waits || length == 0 || from.kind() != Kind::Other {
        return real(length);
    }
    if kind == Kind::Pipe {
        // It moves what fits, and waits only if that is nothing.
        let fill = || Ok(Step::Finished(real(length)? as usize));
        return transfer(to, kind, Direction::Out, |_| to.if_ready(libc::POLLOUT, fill));
    }

    // It has no flag for one call not to wait, so the kernel only judges the descriptors and the
    // offset, and the bytes come through here.
    real(0)?;
    let mut chunk = vec![0_u8; length.min(CHUNK)];
    transfer(to, kind, Direction::Out, |progress| {
        let wanted = chunk.len().min(length - progress.done);
        // SAFETY: `chunk` holds `wanted` bytes, and the caller vouches for `offset`.
        unsafe {
            let position = offset.as_ref().map_or_else(|| seek(0), |&offset| Ok(offset))?;
            let read = checked(libc::pread(from.0, chunk.as_mut_ptr().cast(), wanted, position))?;
            if read == 0 {
                return Ok(Step::Finished(progress.done));
            }
            let flags = send::flags_for(progress, 0);
            let sent = checked(libc::send(to.0, chunk.as_ptr().cast(), read as usize, flags))?;
            match offset.as_mut() {
                Some(offset) => *offset += sent as off_t,
                None => _ = seek(sent as off_t)?,
            }
            Ok(Step::after(progress.done, sent, |done| done < length))
        }
    })
}
