//! Several datagrams in one call. Here a transfer counts messages, and not bytes.

use libc::{c_int, c_uint, mmsghdr, timespec};

use super::receive::IMMEDIATE;
use super::transfer::{Step, transfer};
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{checked, hold_thread, hooks, is};

hooks! {
    fn recvmmsg(
        fd: c_int, list: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec,
    ) -> c_int {
        let real = |done: usize, flags| {
            let left = count - done as c_uint;
            checked(libc::recvmmsg(fd, list.wrapping_add(done), left, flags, timeout))
        };
        let (fd, wants_all) = (Fd(fd), flags & libc::MSG_WAITFORONE == 0);
        if flags & IMMEDIATE != 0 || !fd.is_blocking() {
            return real(0, flags);
        }
        // Each of these times is for a part of the call.
        if !timeout.is_null() || wants_all && fd.timeout(libc::SO_RCVTIMEO).is_some() || fd.is_stream() {
            return hold_thread();
        }
        let received = transfer(fd, Kind::Socket, Direction::In, |progress| {
            let events = if progress.waited { fd.events(libc::POLLRDHUP) } else { 0 };
            if progress.done > 0 && events & libc::POLLERR != 0 {
                // The error is left for the next call.
                return Ok(Step::Finished(progress.done));
            }
            // A socket that has been shut down gives its zero to a blocking call only.
            let flags = if events & libc::POLLRDHUP != 0 { flags } else { flags | libc::MSG_DONTWAIT };
            let more = real(progress.done, flags)? as isize;
            Ok(Step::after(progress.done, more, |done| wants_all && done < count as usize))
        });
        received.map(|done| done as c_int)
    }

    fn sendmmsg(fd: c_int, list: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        let count = count.min(libc::UIO_MAXIOV as c_uint);
        let real = |done: usize, flags| {
            checked(libc::sendmmsg(fd, list.wrapping_add(done), count - done as c_uint, flags))
        };
        let fd = Fd(fd);
        if flags & libc::MSG_DONTWAIT != 0 || count == 0 || !fd.is_blocking() {
            return real(0, flags);
        }
        if fd.timeout(libc::SO_SNDTIMEO).is_some() || fd.is_stream() {
            return hold_thread();
        }
        let sent = transfer(fd, Kind::Socket, Direction::Out, |progress| {
            let mut done = progress.done;
            // A short count does not say why, so the next message is tried at once.
            while done < count as usize {
                match real(done, flags | libc::MSG_DONTWAIT) {
                    Ok(more) => done += more as usize,
                    Err(error) if done == 0 => return Err(error),
                    Err(error) if is(&error, libc::EAGAIN) => return Ok(Step::Partial(done)),
                    Err(_) => break,
                }
            }
            Ok(Step::Finished(done))
        });
        sent.map(|done| done as c_int)
    }
}
