//! `poll` waits once on descriptors that are only borrowed.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::task::{Poll, Waker};

use crate::context::{self, WaitReason, budget};
use crate::driver::Oneshot;
use crate::runtime::current;
use crate::sys;

/// A descriptor, and the events on it that end a [`poll`]. An error or a hang-up always does.
///
/// ```
/// use std::os::fd::AsFd;
/// use fiber_bridge::io::{self, PollFd};
///
/// let (reader, writer) = std::io::pipe()?;
/// let either = [PollFd::new(reader.as_fd(), libc::POLLIN), PollFd::writable(writer.as_fd())];
/// assert!(io::poll(&either).is_ok());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// ```
/// use std::os::fd::AsFd;
/// use fiber_bridge::io::{self, PollFd};
///
/// let (empty, has_room) = std::io::pipe()?;
/// assert!(io::poll(&[PollFd::readable(empty.as_fd()), PollFd::writable(has_room.as_fd())]).is_ok());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PollFd<'a> {
    fd: BorrowedFd<'a>,
    events: i16,
}

impl<'a> PollFd<'a> {
    /// Asks for `events`, which are `POLLIN` and the other bits of `poll(2)`.
    /// [`PollFd`] has an example.
    pub fn new(fd: BorrowedFd<'a>, events: i16) -> Self {
        PollFd { fd, events }
    }

    /// Asks for data, or a connection to accept. [`PollFd`] has an example.
    pub fn readable(fd: BorrowedFd<'a>) -> Self {
        PollFd::new(fd, libc::POLLIN)
    }

    /// Asks for room to write, or the end of a connect. [`PollFd`] has an example.
    pub fn writable(fd: BorrowedFd<'a>) -> Self {
        PollFd::new(fd, libc::POLLOUT)
    }

    /// Adds this descriptor's wait to `armed`, and says whether it is ready without one.
    fn arm(&self, waker: &Waker, armed: &mut Vec<Oneshot>) -> io::Result<bool> {
        let (fd, events) = (self.fd.as_raw_fd(), u32::from(self.events as u16));
        loop {
            match Oneshot::new(current::reactor()?, fd, events, waker) {
                Ok(None) => {}
                Ok(Some(oneshot)) => {
                    armed.push(oneshot);
                    return Ok(false);
                }
                // epoll refuses regular files and the like, whose readiness never changes.
                Err(error) if sys::poll::is_unwatchable(&error) => {
                    return Ok(sys::descriptor::events(self.fd, self.events)? != 0);
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// Waits until one of `fds` may be ready. It is for descriptors that another library owns.
///
/// Their flags are not changed, and any number of jobs may wait on the same one. As with
/// `poll(2)`, the call that follows may still find nothing to do; here that also happens when an
/// event was another waiter's. Each wait costs a system call for each descriptor.
///
/// ```
/// use std::io::{Read, Write};
/// use std::os::fd::AsFd;
/// use fiber_bridge::io::{self, PollFd};
///
/// let (mut reader, mut writer) = std::io::pipe()?;
/// std::thread::spawn(move || writer.write_all(b"ready"));
/// io::poll(&[PollFd::readable(reader.as_fd())])?;
/// assert_eq!(reader.read(&mut [0; 16])?, 5);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// `ECANCELED` if the wait is interrupted, and epoll's error if it takes no more descriptors.
/// `EBADF` if foreign code has closed a descriptor meanwhile, and its number is found to be reused.
#[track_caller]
pub fn poll(fds: &[PollFd<'_>]) -> io::Result<()> {
    context::block_on_io(poll_async(fds))
}

/// The future of [`poll`].
///
/// # Errors
///
/// As for [`poll`].
///
/// # Cancel safety
///
/// Dropping it loses nothing: the next wait sees whatever is ready then.
pub async fn poll_async(fds: &[PollFd<'_>]) -> io::Result<()> {
    let mut armed: Option<Vec<Oneshot>> = None;
    let writes = fds.iter().any(|fd| fd.events & libc::POLLOUT != 0);
    let reason = if writes { WaitReason::Writable } else { WaitReason::Readable };
    let mut poll = |waker: &Waker| {
        if let Some(armed) = &armed {
            let mut polls = armed.iter().map(|oneshot| oneshot.poll(waker));
            if let Some(ended) = polls.find(Poll::is_ready) {
                return ended;
            }
        } else {
            let armed = armed.insert(Vec::with_capacity(fds.len()));
            for fd in fds {
                if fd.arm(waker, armed)? {
                    return Poll::Ready(Ok(()));
                }
            }
        }
        Poll::Pending
    };
    poll_fn(|cx| budget::operate(cx, reason, &mut poll)).await
}
