//! Single waits on descriptors that must stay out of every epoll instance, such as another one.
//!
//! Whoever looks for a reactor's events passes these to `poll(2)`, beside the reactor's own.

use std::fmt;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::reactor::Reactor;

/// A waker that a reactor holds until a descriptor may be readable. Dropping this takes it back.
pub struct Polled {
    reactor: Arc<Reactor>,
    key: usize,
}

impl Polled {
    /// Returns `None` if the reactor is closed, or has as many of these as it takes.
    pub(crate) fn new(reactor: Arc<Reactor>, fd: RawFd, waker: &Waker) -> Option<Polled> {
        let mut table = (!reactor.process.is_ancestor()).then(|| reactor.polled.lock())?;
        let (key, is_being_polled) = (table.insert(fd, waker)?, table.is_being_polled());
        drop(table);
        reactor.source_count.fetch_add(1, Relaxed);
        if is_being_polled {
            reactor.wake();
        }
        Some(Polled { reactor, key })
    }

    /// Whether the waker has been woken, or is about to be.
    pub fn has_ended(&self) -> bool {
        self.reactor.process.is_ancestor() || self.reactor.polled.lock().has_ended(self.key)
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        if self.reactor.process.is_ancestor() {
            return;
        }
        let mut table = self.reactor.polled.lock();
        let (waker, is_being_polled) = (table.remove(self.key), table.is_being_polled());
        drop(table);
        self.reactor.source_count.fetch_sub(1, Relaxed);
        // `poll` would keep the file open.
        if waker.is_some() && is_being_polled {
            self.reactor.wake();
        }
    }
}

impl fmt::Debug for Polled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Polled").field("has_ended", &self.has_ended()).finish()
    }
}
