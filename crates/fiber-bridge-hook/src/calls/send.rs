//! Sending on a socket, which goes on until every byte is taken.

use std::{io, ptr};

use libc::{c_int, c_void, msghdr, size_t, sockaddr, socklen_t, ssize_t};

use super::transfer::{Progress, Step, leave_to_kernel, transfer};
use super::vectors;
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{checked, hooks, pass};

hooks! {
    fn send(fd: c_int, buffer: *const c_void, length: size_t, flags: c_int) -> ssize_t {
        bytes(fd, buffer, length, flags, ptr::null(), 0)
    }

    fn sendto(
        fd: c_int, buffer: *const c_void, length: size_t, flags: c_int,
        to: *const sockaddr, to_length: socklen_t,
    ) -> ssize_t {
        bytes(fd, buffer, length, flags, to, to_length)
    }

    fn sendmsg(fd: c_int, header: *const msghdr, flags: c_int) -> ssize_t {
        message(fd, header, flags)
    }
}

/// The flags of one try. A call that has sent something has connected, and raises no `SIGPIPE`.
pub(super) fn flags_for(progress: Progress, flags: c_int) -> c_int {
    match progress.done {
        0 => flags | libc::MSG_DONTWAIT,
        _ => flags & !libc::MSG_FASTOPEN | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL,
    }
}

/// With `MSG_ZEROCOPY` the program counts calls to learn which buffers are free, so none may be split.
fn never_suspends(fd: c_int, flags: c_int) -> bool {
    flags & (libc::MSG_DONTWAIT | libc::MSG_ZEROCOPY) != 0 || Fd(fd).is_output()
}

fn in_one_call(fd: c_int, flags: c_int) -> io::Result<isize> {
    if flags & libc::MSG_DONTWAIT == 0 { leave_to_kernel(Fd(fd), Direction::Out) } else { pass() }
}

/// # Safety
///
/// As for `sendto`.
#[inline(always)]
pub(super) unsafe fn bytes(
    fd: c_int,
    buffer: *const c_void,
    length: usize,
    flags: c_int,
    to: *const sockaddr,
    to_length: socklen_t,
) -> io::Result<isize> {
    let send = |done, flags| {
        let rest = buffer.wrapping_byte_add(done);
        // SAFETY: passed on to the caller.
        checked(unsafe { libc::sendto(fd, rest, length - done, flags, to, to_length) })
    };
    if never_suspends(fd, flags) {
        return in_one_call(fd, flags);
    }
    transfer(
        Fd(fd),
        Kind::Socket,
        Direction::Out,
        #[inline(always)]
        |progress| {
            let sent = send(progress.done, flags_for(progress, flags))?;
            Ok(Step::after(progress.done, sent, |done| done < length))
        },
    )
}

/// # Safety
///
/// As for `sendmsg`.
pub(super) unsafe fn message(fd: c_int, header: *const msghdr, flags: c_int) -> io::Result<isize> {
    // SAFETY: passed on to the caller.
    let send = |header, flags| checked(unsafe { libc::sendmsg(fd, header, flags) });
    // SAFETY: passed on to the caller.
    let parts = unsafe { vectors::of_message(header) };
    let Some((whole, buffers)) = parts.filter(|_| !never_suspends(fd, flags)) else {
        return in_one_call(fd, flags);
    };
    transfer(Fd(fd), Kind::Socket, Direction::Out, |progress| {
        let rest = vectors::window(buffers, progress.done, usize::MAX);
        let mut header = vectors::with_buffers(&whole, &rest);
        if progress.done > 0 {
            // It went with the first byte.
            (header.msg_control, header.msg_controllen) = (ptr::null_mut(), 0);
        }
        let sent = send(&raw const header, flags_for(progress, flags))?;
        Ok(Step::after(progress.done, sent, |done| done < vectors::total(buffers)))
    })
}
