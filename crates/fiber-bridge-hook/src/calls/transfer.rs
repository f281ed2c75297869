//! A blocking call on one descriptor, made out of tries that do not block.

use std::io;

use super::options::may_be_overdue;
use super::replies;
use crate::blocked::{Blocked, Woken, let_others_run, share_worker};
use crate::descriptor::{Direction, Fd, Kind};
use crate::hook::{fail, hold_thread, pass};
use crate::thread::interrupt::defer_handlers;

/// How far a call has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The bytes that it has moved.
    pub(super) done: usize,
    /// Whether it has waited.
    pub(super) waited: bool,
}

/// What one try has achieved. The numbers count from the start of the call.
pub(super) enum Step {
    /// The kernel's call would return this.
    Finished(usize),
    /// The kernel's call would wait for more, with this much moved.
    Partial(usize),
}

impl Step {
    /// The outcome of moving `moved` more bytes, of which none means the end of the stream.
    pub(super) fn after(done: usize, moved: isize, wants_more: impl FnOnce(usize) -> bool) -> Step {
        let done = done + moved as usize;
        if moved > 0 && done < MOST && wants_more(done) {
            Step::Partial(done)
        } else {
            Step::Finished(done)
        }
    }
}

/// The kernel moves no more than this in one call.
const MOST: usize = 0x7fff_f000;

/// Calls `attempt` until it has finished, with a wait after each try that would have blocked.
///
/// `kind` may be a guess of [`Kind::Socket`], if the attempt fails on anything else.
///
/// It is inlined, because the processor mispredicts each return that follows a system call.
#[inline(always)]
pub(super) fn transfer(
    fd: Fd,
    kind: Kind,
    direction: Direction,
    mut attempt: impl FnMut(Progress) -> io::Result<Step>,
) -> io::Result<isize> {
    defer_handlers();
    let is_socket = kind == Kind::Socket;
    if is_socket && may_be_overdue(fd) && fd.is_blocking() {
        return hold_thread();
    }
    share_worker(
        || Blocked::on_one(fd, fd.kind(), direction),
        || fd.is_blocking() && !matches!(fd.kind(), Kind::Other | Kind::Device),
    )?;
    let is_reply = is_socket && direction == Direction::In && replies::is_reply(fd);
    let has_yielded = is_reply && replies::is_worth_a_yield() && let_others_run(fd)?;

    // What the call returns if it is not to wait any longer.
    let (so_far, is_finished) = match attempt(Progress { done: 0, waited: false }) {
        Ok(Step::Finished(done)) => (Ok(done), true),
        Ok(Step::Partial(done)) => (Ok(done), false),
        Err(error) if would_block(&error) => (Err(error), false),
        Err(error) => return Err(error),
    };
    let must_wait = !is_finished && fd.is_blocking();
    if is_reply {
        replies::note_outcome(has_yielded, must_wait);
    } else if is_socket && direction == Direction::Out {
        replies::note_request(fd);
    }
    if !must_wait {
        return so_far.map(|done| done as isize);
    }
    wait_and_retry(fd, kind, direction, so_far, &mut attempt)
}

/// The rest of a [`transfer`] whose first try has come `so_far`.
#[inline(never)]
fn wait_and_retry(
    fd: Fd,
    kind: Kind,
    direction: Direction,
    mut so_far: io::Result<usize>,
    attempt: &mut dyn FnMut(Progress) -> io::Result<Step>,
) -> io::Result<isize> {
    let is_socket = kind == Kind::Socket;
    let mut blocked = Blocked::on_one(fd, kind, direction);
    let timeout = if is_socket { fd.timeout(direction.timeout_option()) } else { None };
    blocked.set_timeout(timeout);
    loop {
        let done = *so_far.as_ref().unwrap_or(&0);
        if done > 0 {
            blocked.forbid_restart();
        }
        let woken = match blocked.wait(None) {
            // What a pipe has taken stays there, whereas a connection has been ended.
            Err(error)
                if done > 0 && (!is_socket || error.kind() == io::ErrorKind::Interrupted) =>
            {
                return Ok(done as isize);
            }
            woken => woken?,
        };
        // The kernel too looks once more at a timeout, and may find less than would have woken it.
        let step = match woken {
            Woken::Closed => fail(libc::EBADF),
            Woken::Retry | Woken::TimedOut => blocked.leases()[0].hold(|| {
                if is_socket && done > 0 && has_failed(fd, direction) {
                    return Ok(Step::Finished(done));
                }
                attempt(Progress { done, waited: true })
            }),
        };
        match step {
            Ok(Step::Finished(done)) => return Ok(done as isize),
            Ok(Step::Partial(more)) if more > done => {
                so_far = Ok(more);
                blocked.note_progress();
                // A Unix socket's send timeout is for each buffer, and TCP's is for the call.
                let is_unix = || fd.option(libc::SO_DOMAIN) == Some(libc::AF_UNIX);
                if timeout.is_some() && direction == Direction::Out && is_unix() {
                    blocked.set_timeout(timeout);
                    continue;
                }
            }
            Ok(Step::Partial(_)) => {}
            Err(error) if would_block(&error) => {}
            Err(_) if done > 0 => return Ok(done as isize),
            Err(error) => return Err(error),
        }
        if woken == Woken::TimedOut {
            return so_far.map(|done| done as isize);
        }
    }
}

/// Leaves a call that never suspends to the kernel, after a hand-over if it is going to block.
pub(super) fn leave_to_kernel<T>(fd: Fd, direction: Direction) -> io::Result<T> {
    if fd.would_block(direction.event()) { hold_thread() } else { pass() }
}

fn would_block(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINPROGRESS | libc::EALREADY))
}

/// Whether another try would use up an error that the kernel leaves for the next call.
fn has_failed(fd: Fd, direction: Direction) -> bool {
    let broken = libc::POLLERR | libc::POLLHUP;
    fd.events(0) & broken == broken && (direction == Direction::Out || fd.unread() == 0)
}
