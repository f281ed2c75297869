//! Receiving from a socket.

use std::{io, iter, ptr};

use fiber_bridge::fiber;
use libc::{c_int, c_void, msghdr, size_t, sockaddr, socklen_t, ssize_t};

use super::transfer::{Progress, Step, leave_to_kernel, transfer};
use super::{options, vectors};
use crate::descriptor::{Direction, Fd, Kind};
use crate::forking::take_just_forked;
use crate::hook::{checked, hooks, is};

/// With any of these, the kernel does not wait.
pub(super) const IMMEDIATE: c_int = libc::MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE;

hooks! {
    fn recv(fd: c_int, buffer: *mut c_void, length: size_t, flags: c_int) -> ssize_t {
        bytes(fd, buffer, length, flags, ptr::null_mut(), ptr::null_mut())
    }

    fn recvfrom(
        fd: c_int, buffer: *mut c_void, length: size_t, flags: c_int,
        from: *mut sockaddr, from_length: *mut socklen_t,
    ) -> ssize_t {
        bytes(fd, buffer, length, flags, from, from_length)
    }

    fn recvmsg(fd: c_int, header: *mut msghdr, flags: c_int) -> ssize_t {
        message(fd, header, flags)
    }
}

/// # Safety
///
/// As for `recvfrom`.
#[inline(always)]
pub(super) unsafe fn bytes(
    fd: c_int,
    buffer: *mut c_void,
    length: usize,
    flags: c_int,
    from: *mut sockaddr,
    from_length: *mut socklen_t,
) -> io::Result<isize> {
    receive(Fd(fd), length, flags, |done, flags| {
        let rest = buffer.wrapping_byte_add(done);
        // The first bytes have brought the address, and changed its length.
        let from = if done == 0 { from } else { ptr::null_mut() };
        // SAFETY: passed on to the caller.
        let received = unsafe { libc::recvfrom(fd, rest, length - done, flags, from, from_length) };
        Ok((checked(received)?, false))
    })
}

/// # Safety
///
/// As for `recvmsg`.
pub(super) unsafe fn message(fd: c_int, header: *mut msghdr, flags: c_int) -> io::Result<isize> {
    // SAFETY: passed on to the caller.
    let Some((asked, buffers)) = (unsafe { vectors::of_message(header) }) else {
        // SAFETY: passed on to the caller.
        return checked(unsafe { libc::recvmsg(fd, header, flags) });
    };
    receive(Fd(fd), vectors::total(buffers), flags, |done, flags| {
        let rest = vectors::window(buffers, done, usize::MAX);
        let mut part = vectors::with_buffers(&asked, &rest);
        // SAFETY: passed on to the caller; `part` has the same buffers or less of them.
        unsafe {
            let received = checked(libc::recvmsg(fd, &mut part, flags))?;
            if done == 0 || received > 0 {
                (*header).msg_namelen = part.msg_namelen;
                (*header).msg_controllen = part.msg_controllen;
                (*header).msg_flags = part.msg_flags;
            }
            Ok((received, brings_descriptors(&part)))
        }
    })
}

/// # Safety
///
/// `recvmsg` must have filled the message in.
unsafe fn brings_descriptors(message: &msghdr) -> bool {
    // SAFETY: the macros stay within the control data that the kernel wrote.
    let mut entries = unsafe {
        let next = |entry: &&libc::cmsghdr| libc::CMSG_NXTHDR(message, *entry).as_ref();
        iter::successors(libc::CMSG_FIRSTHDR(message).as_ref(), next)
    };
    message.msg_flags & libc::MSG_CTRUNC != 0
        || entries.any(|it| (it.cmsg_level, it.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS))
}

/// `call` takes an offset into the buffers and the flags. With its count it says whether it has
/// come to a point that even `MSG_WAITALL` does not read past.
#[inline(always)]
fn receive(
    fd: Fd,
    length: usize,
    flags: c_int,
    mut call: impl FnMut(usize, c_int) -> io::Result<(isize, bool)>,
) -> io::Result<isize> {
    if flags & IMMEDIATE != 0 {
        return Ok(call(0, flags)?.0);
    }
    let peeks = flags & libc::MSG_PEEK != 0;
    // With an offset, a peek cannot be repeated.
    let has_offset = || fd.option(libc::SO_PEEK_OFF).is_some_and(|offset| offset >= 0);
    if fd.is_output() || peeks && flags & libc::MSG_WAITALL != 0 && has_offset() {
        return leave_to_kernel(fd, Direction::In);
    }
    // `Command` hears of a failed `exec` through such a pair, and panics if that read fails.
    let is_packet_pair =
        || fd.option(libc::SO_TYPE) == Some(libc::SOCK_SEQPACKET) && fd.is_unnamed_pair();
    let spawns = take_just_forked() && is_packet_pair();
    let has_ended = || fd.events(libc::POLLRDHUP) & libc::POLLRDHUP != 0;
    let wants_more = |done| {
        done < length
            && (flags & libc::MSG_WAITALL != 0 || options::is_below_low_water(fd, done))
            && fd.is_stream()
            // A peek at a Unix socket returns what is there.
            && !(peeks && fd.option(libc::SO_DOMAIN) == Some(libc::AF_UNIX))
    };
    let attempt = |progress: Progress| {
        let done = if peeks { 0 } else { progress.done };
        // A repeated peek never comes to the end of the stream.
        let last_peek = peeks && progress.waited && has_ended();
        let (received, at_boundary) = match call(done, flags | libc::MSG_DONTWAIT) {
            // A datagram socket that has been shut down gives its zero to a blocking call only.
            Err(error) if is(&error, libc::EAGAIN) && progress.waited && has_ended() => {
                call(done, flags)?
            }
            result => result?,
        };
        Ok(Step::after(done, received, |done| !at_boundary && !last_peek && wants_more(done)))
    };
    // One closure for both cases would not be inlined.
    if spawns {
        return fiber::shield(|| transfer(fd, Kind::Socket, Direction::In, attempt));
    }
    transfer(fd, Kind::Socket, Direction::In, attempt)
}
