//! Waiting for another thread: for its end, or just for its turn.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::time::Duration;

use fiber_bridge::io::{PollFd, poll_async};
use fiber_bridge::{fiber, interpose, time};
use libc::{c_int, c_void, clockid_t, pthread_t, timespec};

use super::allocator;
use super::deadline::{Deadline, LONG_AGO};
use crate::clock::pause;
use crate::hook::{checked, hooks};
use crate::loader;
use crate::thread::interrupt::{Heed, interruptible};

const LONGEST_PAUSE: Duration = Duration::from_millis(16);

hooks! {
    // Allocators yield while they hold their locks.
    fn sched_yield() -> c_int {
        let may_yield = allocator::is_glibcs() && interpose::may_suspend_in_lock();
        may_yield.then(|| pause(Duration::ZERO)).map(|()| 0)
    }
}

/// Joins a real thread from a fiber. With no `time` there is no limit, and with `None` the real call
/// has to be made.
///
/// Only the kernel wakes a thread's joiner. Since Linux 6.9 it also makes a descriptor ready, and
/// before that a fiber looks again and again.
///
/// # Safety
///
/// As for `pthread_clockjoin_np`, and the hooks must be off.
pub(crate) unsafe fn join(
    thread: pthread_t,
    result: *mut *mut c_void,
    clock: clockid_t,
    time: *const timespec,
) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    let deadline =
        unsafe { Deadline::at(clock, time) }.or(time.is_null().then_some(Deadline::NEVER))?;
    interpose::may_suspend_in_lock().then_some(())?;
    let (mut exit, mut interval) = (None, Duration::from_micros(500));
    loop {
        // SAFETY: passed on to the caller.
        match unsafe { libc::pthread_timedjoin_np(thread, result, &LONG_AGO) } {
            libc::ETIMEDOUT if !deadline.has_passed() => {}
            answer => return Some(answer),
        }
        // The thread is looked at again first, since its id may have been another's by then.
        let Some(exit) = &mut exit else {
            // SAFETY: it has not been joined.
            exit = Some(unsafe { open_pidfd(thread) });
            continue;
        };
        let fds: Vec<_> = exit.iter().map(|fd| PollFd::new(fd.as_fd(), libc::POLLIN)).collect();
        let limit =
            deadline.time_left().into_iter().chain(exit.is_none().then_some(interval)).min();
        let event = time::timeout(limit.unwrap_or(Duration::MAX), poll_async(&fds));
        match fiber::shield(|| fiber::block_on(interruptible(Heed::NoSignal, event))) {
            None => return Some(libc::EINTR),
            Some(Ok(_ready_or_unwatchable)) => *exit = None,
            Some(Err(_elapsed)) => interval = (interval * 2).min(LONGEST_PAUSE),
        }
    }
}

/// A descriptor that is ready once the thread has exited.
///
/// # Safety
///
/// The thread must not have been joined.
unsafe fn open_pidfd(thread: pthread_t) -> Option<OwnedFd> {
    const PIDFD_THREAD: c_int = libc::O_EXCL;
    // SAFETY: passed on to the caller, and what the system call returns is a new descriptor.
    unsafe {
        // The first thread's becomes ready only when all the others have exited too.
        let id = loader::id_of(thread).filter(|&id| id != libc::getpid())?;
        let fd = checked(libc::syscall(libc::SYS_pidfd_open, id, PIDFD_THREAD)).ok()?;
        Some(OwnedFd::from_raw_fd(fd as c_int))
    }
}
