//! A socket's timeouts and its blocking mode decide how its calls wait.
//!
//! The kernel cannot apply them, since the descriptor is non-blocking. It holds the timeouts all
//! the same, so that an accepted socket inherits them and whoever gets the descriptor next finds
//! them. Each is read from there when a call first has to wait, and kept.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use socket2::SockRef;

use crate::driver::Direction;
use crate::io::Nonblocking;
use crate::sys;
use crate::sys::lock::Mutex;

/// A kept timeout is one of these two, or else nanoseconds.
const UNKNOWN: u64 = 0;
const NO_LIMIT: u64 = u64::MAX;

/// One handle's share in a socket's options. It must be dropped before its descriptor is closed.
pub(super) struct Options {
    shared: Arc<Shared>,
    fd: RawFd,
}

#[derive(Default)]
struct Shared {
    timeouts: [AtomicU64; 2],
    /// What `set_nonblocking` was given.
    nonblocking: AtomicBool,
    is_adopted: AtomicBool,
    /// Somebody has a descriptor from `into_std`, which is to stay non-blocking.
    keeps_flag: AtomicBool,
    /// The handles, less one. The last of them ends `flag`.
    clones: AtomicUsize,
    flag: Mutex<Option<Box<Nonblocking>>>,
}

impl Options {
    pub(super) fn new(fd: BorrowedFd<'_>) -> Options {
        Options { shared: Arc::default(), fd: fd.as_raw_fd() }
    }

    pub(super) fn share_with(&self, duplicate: BorrowedFd<'_>) -> Options {
        self.shared.clones.fetch_add(1, Relaxed);
        Options { shared: self.shared.clone(), fd: duplicate.as_raw_fd() }
    }

    #[inline]
    pub(super) fn timeout(&self, fd: BorrowedFd<'_>, direction: Direction) -> Option<Duration> {
        match self.shared.timeouts[direction as usize].load(Relaxed) {
            UNKNOWN => self.load_timeout(fd, direction),
            NO_LIMIT => None,
            nanos => Some(Duration::from_nanos(nanos)),
        }
    }

    #[cold]
    fn load_timeout(&self, fd: BorrowedFd<'_>, direction: Direction) -> Option<Duration> {
        // It fails only on what is no socket, and then so has the call.
        let timeout = kernel_timeout(fd, direction).ok()?;
        let kept = &self.shared.timeouts[direction as usize];
        let _set_meanwhile = kept.compare_exchange(UNKNOWN, encode(timeout), Relaxed, Relaxed);
        timeout
    }

    /// The timeout as it was given. The kernel's own is rounded up to its tick.
    pub(super) fn given_timeout(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
    ) -> io::Result<Option<Duration>> {
        match self.shared.timeouts[direction as usize].load(Relaxed) {
            UNKNOWN => kernel_timeout(fd, direction),
            _ => Ok(self.timeout(fd, direction)),
        }
    }

    pub(super) fn set_timeout(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        // Less than the kernel's unit would mean no limit.
        let rounded =
            timeout.map(refuse_zero).transpose()?.map(|it| it.max(Duration::from_micros(1)));
        match direction {
            Direction::Read => SockRef::from(&fd).set_read_timeout(rounded)?,
            Direction::Write => SockRef::from(&fd).set_write_timeout(rounded)?,
        }
        self.shared.timeouts[direction as usize].store(encode(timeout), Relaxed);
        Ok(())
    }

    #[inline]
    pub(super) fn is_nonblocking(&self) -> bool {
        self.shared.nonblocking.load(Relaxed)
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) {
        self.shared.nonblocking.store(nonblocking, Relaxed);
    }

    /// Sets `O_NONBLOCK` until the last handle is dropped.
    pub(super) fn adopt(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.shared.is_adopted.store(true, Relaxed);
        *self.shared.flag.lock() = Some(Box::new(Nonblocking::set(fd)?));
        Ok(())
    }

    /// Sets `O_NONBLOCK` again on a listener that another process may have put back as it found
    /// it, as a server does that has handed over to its successor.
    pub(super) fn keep_nonblocking(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        if self.shared.is_adopted.load(Relaxed) {
            sys::descriptor::replace_nonblocking(fd.as_raw_fd(), true)?;
        }
        Ok(())
    }

    /// Has the last handle leave `O_NONBLOCK` set.
    pub(super) fn stay_nonblocking(&self) {
        self.shared.keeps_flag.store(true, Relaxed);
    }

    /// Has the last handle clear `O_NONBLOCK`, also if this library made the socket.
    pub(super) fn block_again(&self, fd: BorrowedFd<'_>) {
        let mut flag = self.shared.flag.lock();
        if flag.is_none() {
            *flag = Nonblocking::own(fd).ok().map(Box::new);
        }
    }
}

impl Drop for Options {
    fn drop(&mut self) {
        if self.shared.clones.fetch_sub(1, AcqRel) == 0
            && let Some(flag) = self.shared.flag.lock().take()
        {
            flag.end(self.fd, !self.is_nonblocking() && !self.shared.keeps_flag.load(Relaxed));
        }
    }
}

fn kernel_timeout(fd: BorrowedFd<'_>, direction: Direction) -> io::Result<Option<Duration>> {
    match direction {
        Direction::Read => SockRef::from(&fd).read_timeout(),
        Direction::Write => SockRef::from(&fd).write_timeout(),
    }
}

fn encode(timeout: Option<Duration>) -> u64 {
    timeout.map_or(NO_LIMIT, |timeout| timeout.as_nanos().min(u128::from(NO_LIMIT - 1)) as u64)
}

pub(super) fn refuse_zero(timeout: Duration) -> io::Result<Duration> {
    let refusal = || io::Error::new(ErrorKind::InvalidInput, "cannot set a 0 duration timeout");
    if timeout.is_zero() { Err(refusal()) } else { Ok(timeout) }
}
