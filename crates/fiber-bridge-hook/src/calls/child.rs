//! Waiting for a child process.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use libc::{c_int, id_t, idtype_t, pid_t, rusage, siginfo_t};

use crate::blocked::{Blocked, Woken};
use crate::clock::pause;
use crate::descriptor::Fd;
use crate::hook::{checked, hooks, is};

/// The changes of state that a pidfd does not report.
const NOT_EXITS: c_int = libc::WSTOPPED | libc::WCONTINUED;
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
/// The same for a wait that is woken by its child's exit. A traced child reports its stops unasked.
const LONGEST_PAUSE_WITH_PIDFD: Duration = Duration::from_millis(256);

hooks! {
    fn wait(status: *mut c_int) -> pid_t {
        wait_for_pid(-1, status, 0, ptr::null_mut())
    }

    fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t {
        wait_for_pid(pid, status, options, ptr::null_mut())
    }

    fn wait4(pid: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t {
        wait_for_pid(pid, status, options, usage)
    }

    fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int {
        let by_pidfd = kind == libc::P_PIDFD;
        if options & libc::WNOHANG != 0 || by_pidfd && !Fd(id as c_int).is_blocking() {
            return checked(libc::waitid(kind, id, info, options));
        }
        let mut spare: siginfo_t = mem::zeroed();
        let info = if info.is_null() { &raw mut spare } else { info };
        let probe = || {
            checked(libc::waitid(kind, id, info, options | libc::WNOHANG))?;
            Ok((*info).si_pid())
        };
        let child = match kind {
            libc::P_PID => Child::Pid(id as pid_t),
            libc::P_PIDFD => Child::Pidfd(Fd(id as c_int)),
            _ => Child::Any,
        };
        until_changed(child, options, probe).map(|_| 0)
    }
}

enum Child {
    Pid(pid_t),
    Pidfd(Fd),
    Any,
}

/// # Safety
///
/// As for `wait4`.
unsafe fn wait_for_pid(
    pid: pid_t,
    status: *mut c_int,
    options: c_int,
    usage: *mut rusage,
) -> io::Result<pid_t> {
    // SAFETY: passed on to the caller.
    let probe = || checked(unsafe { libc::wait4(pid, status, options | libc::WNOHANG, usage) });
    if options & libc::WNOHANG != 0 {
        return probe();
    }
    until_changed(if pid > 0 { Child::Pid(pid) } else { Child::Any }, options, probe)
}

/// Calls `probe` until it names a child. One child's exit is an event; the rest is polled for.
fn until_changed(
    child: Child,
    options: c_int,
    probe: impl Fn() -> io::Result<pid_t>,
) -> io::Result<pid_t> {
    let mut found = probe()?;
    if found != 0 {
        return Ok(found);
    }
    let opened = if let Child::Pid(pid) = child { open_pidfd(pid) } else { None };
    let pidfd = match child {
        Child::Pidfd(fd) => Some(fd),
        _ => opened.as_ref().map(|fd| Fd(fd.as_raw_fd())),
    };
    let mut exit = Blocked::on_child(pidfd);
    let is_polled = pidfd.is_none() || options & NOT_EXITS != 0;
    let longest = if is_polled { LONGEST_PAUSE } else { LONGEST_PAUSE_WITH_PIDFD };
    let mut interval = Duration::from_micros(500);
    while found == 0 {
        let began = Instant::now();
        interval = (interval * 2).min(longest);
        match exit.wait(Some(interval)) {
            Ok(Woken::Retry) => {}
            Err(error) if is(&error, libc::ECANCELED) || is(&error, libc::EINTR) => {
                return Err(error);
            }
            _ => pause(interval),
        }
        // A wait that has run its time has not been woken for nothing.
        if began.elapsed() >= interval {
            exit.note_progress();
        }
        found = probe()?;
    }
    Ok(found)
}

fn open_pidfd(pid: pid_t) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointer, and what it returns is a new descriptor.
    unsafe {
        let fd = checked(libc::syscall(libc::SYS_pidfd_open, pid, 0)).ok()?;
        Some(OwnedFd::from_raw_fd(fd as c_int))
    }
}
