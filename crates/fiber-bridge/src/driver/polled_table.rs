//! A reactor's [`Polled`](super::Polled) waits.

use std::os::fd::RawFd;
use std::task::Waker;

use slab::Slab;

/// The most waits. Each makes every look for events a little slower.
const MOST: usize = 16;

#[derive(Default)]
pub(super) struct PolledTable {
    /// A wait has ended once its waker is gone.
    waits: Slab<(RawFd, Option<Waker>)>,
    /// How many threads are between [`begin_poll`](Self::begin_poll) and [`end_poll`](Self::end_poll).
    pollers: usize,
    is_closed: bool,
}

impl PolledTable {
    /// Returns the wait's key, unless this is full or closed.
    pub(super) fn insert(&mut self, fd: RawFd, waker: &Waker) -> Option<usize> {
        (self.waits.len() < MOST && !self.is_closed)
            .then(|| self.waits.insert((fd, Some(waker.clone()))))
    }

    /// Returns the waker, unless the wait has ended.
    pub(super) fn remove(&mut self, key: usize) -> Option<Waker> {
        self.waits.remove(key).1
    }

    pub(super) fn has_ended(&self, key: usize) -> bool {
        self.waits[key].1.is_none()
    }

    /// Whether a change has to be made known to a thread that has the old list.
    pub(super) fn is_being_polled(&self) -> bool {
        self.pollers > 0
    }

    /// Adds the descriptors that are waited for to `fds`.
    pub(super) fn begin_poll(&mut self, fds: &mut Vec<RawFd>) {
        self.pollers += 1;
        fds.extend(self.waits.iter().filter_map(|(_, (fd, waker))| waker.as_ref().and(Some(*fd))));
    }

    /// Ends the waits for the descriptors that are `ready`.
    pub(super) fn end_poll(&mut self, ready: &[RawFd], woken: &mut Vec<Waker>) {
        self.pollers -= 1;
        let ended = self.waits.iter_mut().filter(|(_, (fd, _))| ready.contains(fd));
        woken.extend(ended.filter_map(|(_, (_, waker))| waker.take()));
    }

    pub(super) fn close(&mut self, woken: &mut Vec<Waker>) {
        self.is_closed = true;
        woken.extend(self.waits.iter_mut().filter_map(|(_, (_, waker))| waker.take()));
    }
}
