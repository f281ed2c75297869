//! Single waits on descriptors that belong to somebody else.
//!
//! Such a descriptor may be closed, and its number reused, without a word to the reactor. So
//! nothing is assumed from one wait to the next: each arms the descriptor for one event, and none
//! disarms it. They have an epoll instance of their own inside the reactor's, because a
//! [`Source`](super::Source) may be watching the same descriptor there.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use slab::Slab;

use super::{Reactor, wake_all};
use crate::sys::poll::OneshotPoll;

pub(super) struct Oneshots {
    /// `None` once closed.
    epoll: Option<OneshotPoll>,
    table: Table,
}

#[derive(Default)]
struct Table {
    waiters: Slab<Waiter>,
    /// Indexed by descriptor number.
    descriptors: Vec<Descriptor>,
}

#[derive(Default)]
struct Descriptor {
    /// The keys of the waiters that are still waiting.
    waiting: Vec<usize>,
    /// All that any has asked for since there was none.
    events: u32,
}

struct Waiter {
    fd: RawFd,
    /// Its index in its descriptor's list, while it waits.
    position: usize,
    state: State,
}

enum State {
    Waiting(Waker),
    Woken,
    /// The number has come to stand for another file.
    Replaced,
}

impl Oneshots {
    /// Returns them with the number of their epoll instance.
    pub(super) fn new() -> io::Result<(Oneshots, RawFd)> {
        let epoll = OneshotPoll::new()?;
        let fd = epoll.as_raw_fd();
        Ok((Oneshots { epoll: Some(epoll), table: Table::default() }, fd))
    }

    /// Takes every event. Each wakes all its descriptor's waiters, since it leaves that disarmed.
    pub(super) fn fire(&mut self, woken: &mut Vec<Waker>) {
        if let Some(epoll) = &mut self.epoll {
            epoll.drain(|fd| self.table.end(fd as usize, || State::Woken, woken));
        }
    }

    pub(super) fn close(&mut self, woken: &mut Vec<Waker>) {
        self.epoll = None;
        (0..self.table.descriptors.len()).for_each(|fd| self.table.end(fd, || State::Woken, woken));
    }

    fn arm(
        &mut self,
        fd: RawFd,
        events: u32,
        waker: &Waker,
        woken: &mut Vec<Waker>,
    ) -> io::Result<Option<usize>> {
        let Some(epoll) = &self.epoll else { return Ok(None) };
        let others = self.table.descriptors.get(fd as usize).map_or(0, |others| others.events);
        match epoll.rearm(fd, events | others) {
            // epoll goes by file and number together, so any other waiter meant another file.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.table.end(fd as usize, || State::Replaced, woken);
                epoll.add(fd, events)?;
            }
            result => result?,
        }
        Ok(Some(self.table.insert(fd, events, waker)))
    }
}

impl Table {
    fn insert(&mut self, fd: RawFd, events: u32, waker: &Waker) -> usize {
        if self.descriptors.len() <= fd as usize {
            self.descriptors.resize_with(fd as usize + 1, Descriptor::default);
        }
        let descriptor = &mut self.descriptors[fd as usize];
        let (position, state) = (descriptor.waiting.len(), State::Waiting(waker.clone()));
        let key = self.waiters.insert(Waiter { fd, position, state });
        descriptor.waiting.push(key);
        descriptor.events |= events;
        key
    }

    fn remove(&mut self, key: usize) -> Waiter {
        let waiter = self.waiters.remove(key);
        if let State::Waiting(_) = waiter.state {
            let descriptor = &mut self.descriptors[waiter.fd as usize];
            descriptor.waiting.swap_remove(waiter.position);
            if let Some(&moved) = descriptor.waiting.get(waiter.position) {
                self.waiters[moved].position = waiter.position;
            } else if descriptor.waiting.is_empty() {
                descriptor.events = 0;
            }
        }
        waiter
    }

    fn end(&mut self, fd: usize, outcome: fn() -> State, woken: &mut Vec<Waker>) {
        let Some(descriptor) = self.descriptors.get_mut(fd) else { return };
        descriptor.events = 0;
        for key in descriptor.waiting.drain(..) {
            if let State::Waiting(waker) = mem::replace(&mut self.waiters[key].state, outcome()) {
                woken.push(waker);
            }
        }
    }
}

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
        let stale = match &mut oneshots.table.waiters[self.key].state {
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
        let _waiter = self.reactor.oneshots.lock().table.remove(self.key);
        self.reactor.source_count.fetch_sub(1, Relaxed);
    }
}
