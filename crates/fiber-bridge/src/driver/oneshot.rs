//! Single waits on descriptors that belong to somebody else.
//!
//! Such a descriptor may be closed, and its number reused, without a word to the reactor. So
//! nothing is assumed from one wait to the next: each arms the descriptor for one event, and none
//! disarms it. They have an epoll instance of their own inside the reactor's, because a
//! [`Source`](super::Source) may be watching the same descriptor there.

use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use slab::Slab;

use super::{Reactor, wake_all};

const EVENTS_PER_CALL: usize = 256;

pub(super) struct Oneshots {
    /// `None` once closed.
    epoll: Option<OwnedFd>,
    waiters: Slab<Waiter>,
    /// For each descriptor number, the waiters that are still waiting.
    waiting: Vec<Vec<usize>>,
}

struct Waiter {
    fd: RawFd,
    events: u32,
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
        // SAFETY: the call has no preconditions.
        let fd = unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new.
        let epoll = Some(unsafe { OwnedFd::from_raw_fd(fd) });
        Ok((Oneshots { epoll, waiters: Slab::new(), waiting: Vec::new() }, fd))
    }

    /// Takes every event. Each wakes all its descriptor's waiters, since it leaves that disarmed.
    pub(super) fn fire(&mut self, woken: &mut Vec<Waker>) {
        let Some(epoll) = self.epoll.as_ref().map(OwnedFd::as_raw_fd) else { return };
        let mut events = [MaybeUninit::<libc::epoll_event>::uninit(); EVENTS_PER_CALL];
        let mut count = EVENTS_PER_CALL;
        while count == EVENTS_PER_CALL {
            // SAFETY: the pointer and length are those of `events`.
            let result =
                unsafe { libc::epoll_wait(epoll, events.as_mut_ptr().cast(), count as _, 0) };
            count = result.max(0) as usize;
            for event in &events[..count] {
                // SAFETY: the kernel has filled these in.
                self.end(unsafe { event.assume_init() }.u64 as usize, || State::Woken, woken);
            }
        }
    }

    pub(super) fn close(&mut self, woken: &mut Vec<Waker>) {
        self.epoll = None;
        (0..self.waiting.len()).for_each(|fd| self.end(fd, || State::Woken, woken));
    }

    fn end(&mut self, fd: usize, outcome: fn() -> State, woken: &mut Vec<Waker>) {
        for key in self.waiting.get_mut(fd).into_iter().flat_map(|keys| keys.drain(..)) {
            if let State::Waiting(waker) = mem::replace(&mut self.waiters[key].state, outcome()) {
                woken.push(waker);
            }
        }
    }

    fn arm(&mut self, waiter: Waiter, woken: &mut Vec<Waker>) -> io::Result<Option<usize>> {
        let Some(epoll) = self.epoll.as_ref().map(OwnedFd::as_raw_fd) else { return Ok(None) };
        let number = waiter.fd as usize;
        let control = |operation, events: u32| {
            let events = events | libc::EPOLLONESHOT as u32;
            let mut event = libc::epoll_event { events, u64: number as u64 };
            // SAFETY: `event` is valid for the call.
            match unsafe { libc::epoll_ctl(epoll, operation, waiter.fd, &mut event) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        };
        let others = self.waiting.get(number).into_iter().flatten();
        let all_events = others.fold(waiter.events, |all, &key| all | self.waiters[key].events);
        match control(libc::EPOLL_CTL_MOD, all_events) {
            // epoll goes by file and number together, so any other waiter meant another file.
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => {
                self.end(number, || State::Replaced, woken);
                control(libc::EPOLL_CTL_ADD, waiter.events)?;
            }
            result => result?,
        }
        if self.waiting.len() <= number {
            self.waiting.resize_with(number + 1, Vec::new);
        }
        let key = self.waiters.insert(waiter);
        self.waiting[number].push(key);
        Ok(Some(key))
    }
}

/// A waker that a reactor holds until a descriptor's next event. Dropping this takes it back.
pub(crate) struct Oneshot {
    reactor: Arc<Reactor>,
    key: usize,
}

impl Oneshot {
    /// Waits for `events`, which are epoll's. Returns `None` if the reactor is closed.
    pub(crate) fn new(
        reactor: Arc<Reactor>,
        fd: RawFd,
        events: u32,
        waker: &Waker,
    ) -> io::Result<Option<Oneshot>> {
        let mut replaced = Vec::new();
        let waiter = Waiter { fd, events, state: State::Waiting(waker.clone()) };
        let key = reactor.oneshots.lock().arm(waiter, &mut replaced);
        wake_all(&mut replaced);
        Ok(key?.map(|key| {
            reactor.source_count.fetch_add(1, Relaxed);
            Oneshot { reactor, key }
        }))
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<io::Result<()>> {
        let mut oneshots = self.reactor.oneshots.lock();
        let stale = match &mut oneshots.waiters[self.key].state {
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
        let mut oneshots = self.reactor.oneshots.lock();
        let waiter = oneshots.waiters.remove(self.key);
        if let State::Waiting(_) = waiter.state {
            oneshots.waiting[waiter.fd as usize].retain(|&key| key != self.key);
        }
        // Before the waiter's waker is dropped.
        drop(oneshots);
        self.reactor.source_count.fetch_sub(1, Relaxed);
    }
}
