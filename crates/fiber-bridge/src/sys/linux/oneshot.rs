//! An epoll instance for one-shot waits, which mio does not offer.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

const EVENTS_PER_CALL: usize = 256;

/// Reports one event for a descriptor each time that it has been armed.
pub(crate) struct OneshotPoll(OwnedFd);

impl OneshotPoll {
    pub(crate) fn new() -> io::Result<OneshotPoll> {
        // SAFETY: the call has no preconditions.
        let fd = unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(OneshotPoll(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Arms a descriptor for the first time. The events are those of `poll(2)`.
    pub(crate) fn add(&self, fd: RawFd, events: u32) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, events)
    }

    /// Arms a descriptor again. It gives `NotFound` if this number and file have not been added.
    pub(crate) fn rearm(&self, fd: RawFd, events: u32) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, events)
    }

    fn control(&self, operation: libc::c_int, fd: RawFd, events: u32) -> io::Result<()> {
        let events = events | libc::EPOLLONESHOT as u32;
        let mut event = libc::epoll_event { events, u64: fd as u64 };
        // SAFETY: `event` is valid for the call.
        match unsafe { libc::epoll_ctl(self.as_raw_fd(), operation, fd, &mut event) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Calls `report` with each descriptor that has had its event. It never waits.
    pub(crate) fn drain(&mut self, mut report: impl FnMut(RawFd)) {
        let mut events = [MaybeUninit::<libc::epoll_event>::uninit(); EVENTS_PER_CALL];
        let mut count = EVENTS_PER_CALL;
        while count == EVENTS_PER_CALL {
            let buffer = events.as_mut_ptr().cast();
            // SAFETY: the pointer and length are those of `events`.
            let result = unsafe { libc::epoll_wait(self.as_raw_fd(), buffer, count as _, 0) };
            count = result.max(0) as usize;
            for event in &events[..count] {
                // SAFETY: the kernel has filled these in.
                report(unsafe { event.assume_init() }.u64 as RawFd);
            }
        }
    }
}

impl AsRawFd for OneshotPoll {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
