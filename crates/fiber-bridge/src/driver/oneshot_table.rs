//! A reactor's [`Oneshot`](super::Oneshot) waits, by descriptor.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::task::Waker;

use slab::Slab;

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

pub(super) enum State {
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

    pub(super) fn state(&mut self, key: usize) -> &mut State {
        &mut self.table.waiters[key].state
    }

    pub(super) fn remove(&mut self, key: usize) -> State {
        self.table.remove(key).state
    }

    /// Adds a waiter and returns its key, unless this is closed.
    pub(super) fn arm(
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
