//! A non-blocking descriptor, as its owner waits for it.
//!
//! A descriptor is registered edge-triggered, when it first has to be waited for, with the reactor
//! of the worker that waits. It moves only if its waits keep coming from another. What an event
//! does is in [`readiness`](super::readiness).

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::Waker;
use std::{io, mem};

use super::reactor::{Reactor, ReactorId};
use super::readiness::{Direction, READY, Readiness, Registration, Waiters};
use super::relay::wake_all;
use super::waiters::Queue;
use crate::context::WriteTarget;
use crate::sys::poll;

/// The waits from another worker after which a descriptor follows. A move is two system calls.
const STRAYS: u8 = 8;

/// A direction's word, as it was before a system call.
#[derive(Clone, Copy)]
pub(crate) struct Seen(u64);

impl Seen {
    /// Whether a call is worth trying.
    #[inline]
    pub(crate) fn may_be_ready(self) -> bool {
        self.0 & READY != 0
    }
}

/// One future's place among the waiters. A `poll_*` method has nowhere to keep one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket(Option<u64>);

impl Ticket {
    #[inline]
    pub(crate) fn has_waited(self) -> bool {
        self.0.is_some()
    }
}

/// The reactor's side of a non-blocking descriptor. It must be dropped before that is closed.
pub(crate) struct Source {
    readiness: Arc<Readiness>,
    pub(crate) target: WriteTarget,
}

impl Source {
    pub(crate) fn new(fd: RawFd) -> Source {
        Source {
            readiness: Arc::new(Readiness::new(fd, [false; 2])),
            target: WriteTarget::default(),
        }
    }

    /// A source for a Unix socket. If that is full and either end shuts its sending down, writes
    /// fail from then on, but epoll reports nothing. So a write that waits also goes by the clock.
    pub(crate) fn for_unix_socket(fd: RawFd) -> Source {
        Source {
            readiness: Arc::new(Readiness::new(fd, [false, true])),
            target: WriteTarget::default(),
        }
    }

    /// Looks at a direction, before a call.
    #[inline]
    pub(crate) fn check(&self, direction: Direction) -> Seen {
        Seen(self.readiness.words[direction as usize].load(Acquire))
    }

    /// Notes that a call gave `EAGAIN`.
    #[inline]
    pub(crate) fn clear(&self, direction: Direction, seen: Seen) {
        let word = &self.readiness.words[direction as usize];
        let _newer_event = word.compare_exchange(seen.0, seen.0 & !READY, AcqRel, Relaxed);
    }

    /// Notes that a TCP call moved less than it was asked to, which saves the next one's `EAGAIN`.
    #[inline]
    pub(crate) fn clear_after_short_transfer(&self, direction: Direction, seen: Seen) {
        if !self.is_irregular() {
            self.clear(direction, seen);
        }
    }

    /// Whether a hang-up, an error or urgent data may have come. A short transfer then proves
    /// nothing.
    #[inline]
    pub(crate) fn is_irregular(&self) -> bool {
        !poll::REPORTS_URGENT_DATA || self.readiness.irregular.load(Relaxed)
    }

    /// Leaves `waker` for the next event, and says whether it did. If not, the descriptor may be
    /// ready by now. `here` is the calling worker's reactor, and `reactor` is asked for only if
    /// the descriptor has none or should move.
    #[inline]
    pub(crate) fn wait(
        &self,
        direction: Direction,
        waker: &Waker,
        ticket: Option<&mut Ticket>,
        here: Option<ReactorId>,
        reactor: fn() -> io::Result<Arc<Reactor>>,
    ) -> io::Result<bool> {
        let side = direction as usize;
        let mut waiters = self.readiness.waiters.lock();
        if waiters.process.is_ancestor() {
            (waiters.process, waiters.watched, waiters.has_timer) = Default::default();
        }
        let mut moving = waiters.should_move(here);
        while moving || !waiters.watched[side] {
            drop(waiters);
            self.watch(direction, mem::take(&mut moving), reactor)?;
            waiters = self.readiness.waiters.lock();
        }
        if self.check(direction).may_be_ready() {
            return Ok(false);
        }
        let (queue, mut evicted, mut stale) = (&mut waiters.queues[side], Vec::new(), None);
        match ticket {
            None => queue.push_anonymous(waker, &mut evicted),
            Some(ticket) => match ticket.0.and_then(|number| queue.get_mut(number)) {
                Some(held) if held.will_wake(waker) => {}
                Some(held) => stale = Some(mem::replace(held, waker.clone())),
                None => ticket.0 = Some(queue.push(waker, &mut evicted)),
            },
        }
        let needs_timer = waiters.by_clock[side] && !mem::replace(&mut waiters.has_timer, true);
        drop(waiters);
        drop(stale);
        if !evicted.is_empty() {
            wake_all(&mut evicted);
        }
        if needs_timer {
            self.readiness.start_timer();
        }
        Ok(true)
    }

    /// Takes back the waker of a future that is being dropped.
    #[inline]
    pub(crate) fn withdraw(&self, direction: Direction, ticket: &mut Ticket) {
        let side = direction as usize;
        let is_queued = |number: &u64| *number > self.readiness.last_woken[side].load(Relaxed);
        if let Some(number) = ticket.0.take().filter(is_queued) {
            // Bound, so that the waker is dropped after the lock.
            let _waker = self.readiness.waiters.lock().queues[side].remove(number);
        }
    }

    /// Has every waiter try its call again.
    pub(crate) fn rouse(&self) {
        self.readiness.rouse();
    }

    /// Has a reactor report a direction. Asking for writes only on need spares most sockets those events.
    #[cold]
    fn watch(
        &self,
        direction: Direction,
        moving: bool,
        reactor: fn() -> io::Result<Arc<Reactor>>,
    ) -> io::Result<()> {
        let (fd, mut registration) = (self.readiness.fd, self.readiness.registration.lock());
        let asked = direction.interest();
        let interest = registration.as_ref().map_or(asked, |old| old.interest | asked);
        if let Some(old) = registration.as_mut().filter(|old| !moving && !old.reactor.is_closed()) {
            old.interest = interest;
            old.renew(fd)?;
        } else {
            // Registering reports what is ready already, so no edge falls between the two reactors.
            let reactor = reactor()?;
            let token = match reactor.register(fd, interest, self.readiness.clone()) {
                Ok(Some(token)) => Some(token),
                // epoll refuses regular files and some devices, which only the clock can watch.
                Err(error) if poll::is_unwatchable(&error) => None,
                // A move is only for speed.
                Err(error) if !moving => return Err(error),
                Ok(None) | Err(_) => return Ok(()),
            };
            // A timer that is running sets the next one on the new reactor.
            let timer = registration.as_mut().and_then(|old| old.timer.take());
            let old = registration.replace(Registration { reactor, token, interest, timer });
            old.inspect(|old| old.deregister(fd));
        }
        if let Some(Registration { reactor, token, .. }) = &*registration {
            let mut waiters = self.readiness.waiters.lock();
            // Under the lock, so that `orphan` comes either after this or after the closing is seen.
            waiters.watched[direction as usize] = !reactor.is_closed();
            waiters.by_clock[direction as usize] |= token.is_none();
            waiters.home = Some(reactor.id());
        }
        Ok(())
    }
}

impl Waiters {
    /// Counts a wait, and says whether the descriptor's user has settled on another worker.
    #[inline]
    fn should_move(&mut self, here: Option<ReactorId>) -> bool {
        let astray = here.zip(self.home).is_some_and(|(here, home)| here != home);
        let alone = || self.queues.iter().all(Queue::is_empty);
        self.strays = if astray && alone() { self.strays % STRAYS + 1 } else { 0 };
        self.strays == STRAYS
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let registration = self.readiness.registration.lock().take();
        registration.inspect(|registration| registration.deregister(self.readiness.fd));
    }
}
