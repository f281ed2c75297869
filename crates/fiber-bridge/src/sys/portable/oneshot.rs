//! One-shot waits, on a mio instance of their own.
//!
//! mio reports edges, and knows only reading and writing. So a descriptor is registered for a
//! superset of the events that were asked for, and `poll(2)` says whether an edge is one of those.
//! The first that is ends the registration.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Token};

const EVENTS_PER_CALL: usize = 256;
const WRITING: i16 = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;

pub(crate) struct OneshotPoll {
    poll: mio::Poll,
    events: Events,
}

impl OneshotPoll {
    pub(crate) fn new() -> io::Result<OneshotPoll> {
        Ok(OneshotPoll { poll: mio::Poll::new()?, events: Events::with_capacity(EVENTS_PER_CALL) })
    }

    pub(crate) fn add(&self, fd: RawFd, events: u32) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&fd), token(fd, events), interest(events))
    }

    /// kqueue adds what it does not have, so there this never gives `NotFound`.
    pub(crate) fn rearm(&self, fd: RawFd, events: u32) -> io::Result<()> {
        // kqueue would take one, and wait at its end for it to grow.
        if is_regular_file(fd) {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        self.poll.registry().reregister(&mut SourceFd(&fd), token(fd, events), interest(events))
    }

    pub(crate) fn drain(&mut self, mut report: impl FnMut(RawFd)) {
        loop {
            match self.poll.poll(&mut self.events, Some(Duration::ZERO)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(()) if !self.events.is_empty() => {}
                _ => return,
            }
            for event in &self.events {
                let Token(token) = event.token();
                let (fd, events) = ((token >> 16) as RawFd, token as i16);
                // SAFETY: the pointer is to one entry.
                let found =
                    unsafe { libc::poll(&mut libc::pollfd { fd, events, revents: 0 }, 1, 0) };
                if found != 0 || event.is_error() {
                    let _closed_already = self.poll.registry().deregister(&mut SourceFd(&fd));
                    report(fd);
                }
            }
            if self.events.iter().count() < EVENTS_PER_CALL {
                return;
            }
        }
    }
}

impl AsRawFd for OneshotPoll {
    fn as_raw_fd(&self) -> RawFd {
        self.poll.as_raw_fd()
    }
}

fn token(fd: RawFd, events: u32) -> Token {
    Token((fd as usize) << 16 | usize::from(events as u16))
}

/// Errors, hang-ups and urgent data come as edges for reading.
fn interest(events: u32) -> Interest {
    match (events as i16 & WRITING, events as i16 & !WRITING) {
        (0, _) => Interest::READABLE,
        (_, 0) => Interest::WRITABLE,
        _ => Interest::READABLE | Interest::WRITABLE,
    }
}

fn is_regular_file(fd: RawFd) -> bool {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `status` is valid for writing, and is read only once the call has filled it in.
    unsafe {
        libc::fstat(fd, status.as_mut_ptr()) == 0
            && status.assume_init().st_mode & libc::S_IFMT == libc::S_IFREG
    }
}
