//! Moving bytes from one descriptor to another.

use std::io;

use libc::{c_int, c_uint, off_t, size_t, ssize_t};

use super::send;
use super::transfer::{Progress, Step, leave_to_kernel, transfer};
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{checked, fail, hold_thread, hooks, is, pass};

/// What `sendfile` reads at a time.
const CHUNK: usize = 64 * 1024;

hooks! {
    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, length: size_t) -> ssize_t {
        send_file(Fd(to), Fd(from), offset, length)
    }

    fn sendfile64(to: c_int, from: c_int, offset: *mut off_t, length: size_t) -> ssize_t {
        send_file(Fd(to), Fd(from), offset, length)
    }

    fn splice(
        from: c_int, from_offset: *mut off_t, to: c_int, to_offset: *mut off_t, length: size_t,
        flags: c_uint,
    ) -> ssize_t {
        let ends = [(Fd(from).kind(), from_offset), (Fd(to).kind(), to_offset)];
        let is_valid = ends.iter().any(|(kind, _)| *kind == Kind::Pipe)
            && ends.iter().all(|(kind, offset)| *kind == Kind::Other || offset.is_null());
        if !is_valid || length == 0 || flags & !(libc::SPLICE_F_MOVE | libc::SPLICE_F_MORE) != 0 {
            return pass();
        }
        when_both_are_ready(Fd(from), Fd(to))
    }
}

/// Waits for each end in the kernel's order, and then makes a call that cannot be told not to block.
/// It still may, if a socket has too little room, and is then left to the watchdog.
fn when_both_are_ready(from: Fd, to: Fd) -> io::Result<isize> {
    let allows = |fd: Fd, wrong| fd.flags().is_ok_and(|flags| flags & libc::O_ACCMODE != wrong);
    let is_usual = allows(from, libc::O_WRONLY) && allows(to, libc::O_RDONLY) && !to.is_output();
    if !is_usual || !from.is_blocking() || !to.is_blocking() {
        return pass();
    }
    let mut ends = [(from, Direction::In), (to, Direction::Out)];
    if from.kind() != Kind::Pipe {
        ends.reverse();
    }
    for (fd, direction) in ends {
        let (kind, event) = (fd.kind(), direction.event());
        if !matches!(kind, Kind::Socket | Kind::Pipe) {
            continue;
        }
        // A socket goes on taking bytes long after it has stopped saying that it has room.
        if (kind, direction) == (Kind::Socket, Direction::Out) {
            return leave_to_kernel(fd, direction);
        }
        let events = transfer(fd, kind, direction, |_| match fd.events(event) {
            0 => fail(libc::EAGAIN),
            events => Ok(Step::Finished(events as usize)),
        })? as i16;
        // The call ends here, whatever the other end does.
        if events & event == 0 || events & libc::POLLERR != 0 {
            break;
        }
    }
    pass()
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
    if (from.kind(), kind) == (Kind::Socket, Kind::Pipe) && offset.is_null() && length > 0 {
        return when_both_are_ready(from, to);
    }
    let waits = matches!(kind, Kind::Socket | Kind::Pipe) && !to.is_output() && to.is_blocking();
    if !waits || length == 0 || from.kind() != Kind::Other {
        return pass();
    }
    if kind == Kind::Pipe {
        // It moves what fits, and waits only if that is nothing.
        let fill = || Ok(Step::Finished(real(length)? as usize));
        return transfer(to, kind, Direction::Out, |_| to.if_ready(libc::POLLOUT, fill));
    }

    // It has no flag for one call not to wait, so the kernel only judges the descriptors and the
    // offset, and the bytes come through here.
    real(0)?;
    if from.flags()? & libc::O_DIRECT != 0 {
        return hold_thread();
    }
    let mut chunk = vec![0_u8; length.min(CHUNK)];
    let mut send_chunk = |progress: Progress| {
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
            io::Result::Ok(Step::after(progress.done, sent, |done| done < length))
        }
    };
    // Only `EAGAIN` says that the socket is full.
    transfer(to, kind, Direction::Out, |mut progress| {
        loop {
            match send_chunk(progress) {
                Ok(Step::Partial(done)) => progress.done = done,
                Err(error) if progress.done > 0 && is(&error, libc::EAGAIN) => {
                    return Ok(Step::Partial(progress.done));
                }
                Err(_) if progress.done > 0 => return Ok(Step::Finished(progress.done)),
                step => return step,
            }
        }
    })
}
