//! Single waits on descriptors that belong to somebody else.
//!
//! Such a descriptor may be closed, and its number reused, without a word to the reactor. So
//! nothing is assumed from one wait to the next: each arms the descriptor for one event, and none
//! disarms it. They have an epoll instance of their own inside the reactor's, because a
//! [`Source`](super::Source) may be watching the same descriptor there.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::{io, mem};

use super::oneshot_table::State;
use super::reactor::Reactor;
use super::relay::wake_all;

/// A waker that a reactor holds until a descriptor's next event. Dropping this takes it back.
pub(crate) struct Oneshot {
    reactor: Arc<Reactor>,
    key: usize,
}

impl Oneshot {
    /// Waits for `events`, which are those of `poll(2)`. Returns `None` if the reactor is closed.
    pub(crate) fn new(
        reactor: Arc<Reactor>,
        fd: RawFd,
        events: u32,
        waker: &Waker,
    ) -> io::Result<Option<Oneshot>> {
        if reactor.process.is_ancestor() {
            return Ok(None);
        }
        let mut replaced = Vec::new();
        let key = reactor.oneshots.lock().arm(fd, events, waker, &mut replaced);
        wake_all(&mut replaced);
        Ok(key?.map(|key| {
            reactor.source_count.fetch_add(1, Relaxed);
            Oneshot { reactor, key }
        }))
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<io::Result<()>> {
        if self.reactor.process.is_ancestor() {
            return Poll::Ready(Ok(()));
        }
        let mut oneshots = self.reactor.oneshots.lock();
        let stale = match oneshots.state(self.key) {
            State::Woken => return Poll::Ready(Ok(())),
            State::Replaced => return Poll::Ready(Err(io::Error::from_raw_os_error(libc::EBADF))),
            State::Waiting(held) => {
                (!held.will_wake(waker)).then(|| mem::replace(held, waker.clone()))
            }
        };
        drop(oneshots);
        drop(stale);
        Poll::Pending
    }
}

impl Drop for Oneshot {
    fn drop(&mut self) {
        if self.reactor.process.is_ancestor() {
            return;
        }
        // Bound, so that its waker is dropped after the lock.
        let _waiter = self.reactor.oneshots.lock().remove(self.key);
        self.reactor.source_count.fetch_sub(1, Relaxed);
    }
}
