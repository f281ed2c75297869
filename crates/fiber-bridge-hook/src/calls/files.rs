//! Calls on files that block with no readiness to wait for. They hand their worker over first.
//!
//! `open` and `fcntl` are variadic. On 64-bit Linux such arguments are passed as fixed ones are.

use std::{io, mem};

use libc::{AT_FDCWD, c_char, c_int, c_long, mode_t, off_t};

use crate::hook::{checked, hold_thread, hooks};

hooks! {
    fn fsync(_fd: c_int) -> c_int {
        hold_thread()
    }

    fn fdatasync(_fd: c_int) -> c_int {
        hold_thread()
    }

    fn flock(fd: c_int, operation: c_int) -> c_int {
        let attempt = checked(libc::flock(fd, operation | libc::LOCK_NB));
        if operation & libc::LOCK_NB != 0 { attempt } else { unless_taken(attempt) }
    }

    fn lockf(fd: c_int, command: c_int, length: off_t) -> c_int {
        lock_section(fd, command, length)
    }

    fn lockf64(fd: c_int, command: c_int, length: off_t) -> c_int {
        lock_section(fd, command, length)
    }

    fn fcntl(fd: c_int, command: c_int, argument: c_long) -> c_int {
        control(fd, command, argument)
    }

    fn fcntl64(fd: c_int, command: c_int, argument: c_long) -> c_int {
        control(fd, command, argument)
    }

    fn open(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        open_in(AT_FDCWD, path, flags, mode)
    }

    fn open64(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        open_in(AT_FDCWD, path, flags, mode)
    }

    fn openat(folder: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        open_in(folder, path, flags, mode)
    }

    fn openat64(folder: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        open_in(folder, path, flags, mode)
    }
}

/// Answers for a blocking lock with the result of one that does not wait, if that was free.
fn unless_taken(attempt: io::Result<c_int>) -> io::Result<c_int> {
    attempt.or_else(|error| match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => hold_thread(),
        _ => Err(error),
    })
}

fn lock_section(fd: c_int, command: c_int, length: off_t) -> io::Result<c_int> {
    // SAFETY: the call takes no pointer.
    let real = |command| checked(unsafe { libc::lockf(fd, command, length) });
    if command == libc::F_LOCK { unless_taken(real(libc::F_TLOCK)) } else { real(command) }
}

/// # Safety
///
/// As for `fcntl`.
unsafe fn control(fd: c_int, command: c_int, argument: c_long) -> io::Result<c_int> {
    // SAFETY: passed on to the caller. Both forms of a lock take the same argument.
    let real = |command| checked(unsafe { libc::fcntl(fd, command, argument) });
    match command {
        libc::F_SETLKW => unless_taken(real(libc::F_SETLK)),
        libc::F_OFD_SETLKW => unless_taken(real(libc::F_OFD_SETLK)),
        _ => real(command),
    }
}

/// # Safety
///
/// As for `openat`.
unsafe fn open_in(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    mode: mode_t,
) -> io::Result<c_int> {
    let waits_for_other_end = flags & (libc::O_NONBLOCK | libc::O_PATH | libc::O_DIRECTORY) == 0
        && flags & libc::O_ACCMODE != libc::O_RDWR;
    // SAFETY: all zeros are a valid `stat`. The rest is passed on to the caller.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        if waits_for_other_end
            && libc::fstatat(folder, path, &mut status, 0) == 0
            && status.st_mode & libc::S_IFMT == libc::S_IFIFO
        {
            return hold_thread();
        }
        checked(libc::openat(folder, path, flags, mode))
    }
}
