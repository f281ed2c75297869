//! One descriptor's readiness, and those who wait for it.
//!
//! A descriptor is registered once, edge-triggered, when it first has to be waited for. Each
//! direction has a word that says whether it may be ready, beside a count of its events:
//!
//! ```text
//!               an event: count + 1, wake everybody
//!  not ready  -------------------------------------->  may be ready
//!             <--------------------------------------
//!               the call said EAGAIN, and the count is what it was before the call
//! ```

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use mio::event::Event;
use mio::{Interest, Token};
use parking_lot::Mutex;

use super::Reactor;

const READY: u64 = 1;
const EVENT: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    fn interest(self) -> Interest {
        match self {
            Direction::Read => Interest::READABLE | Interest::PRIORITY,
            Direction::Write => Interest::WRITABLE,
        }
    }
}

/// A direction's word, as it was before a system call.
#[derive(Clone, Copy)]
pub(crate) struct Seen(u64);

/// One future's place among the waiters. A `poll_*` method has nowhere to keep one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket(Option<(u64, Seen)>);

/// What a descriptor's owner shares with the reactor.
pub(super) struct Readiness {
    words: [AtomicU64; 2],
    /// A hang-up, an error or urgent data has been seen. A short transfer then proves nothing.
    irregular: AtomicBool,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    /// Each with its ticket's number, or zero.
    lists: [Vec<(u64, Waker)>; 2],
    last_ticket: u64,
    /// The directions whose edges some reactor reports.
    watched: [bool; 2],
}

impl Readiness {
    pub(super) fn record(&self, event: &Event, woken: &mut Vec<Waker>) {
        let broken = event.is_error() || event.is_write_closed();
        if broken || event.is_read_closed() || event.is_priority() {
            self.irregular.store(true, Relaxed);
        }
        let mut waiters = self.waiters.lock();
        if broken || event.is_readable() || event.is_read_closed() {
            self.set_ready(&mut waiters, Direction::Read, woken);
        }
        if broken || event.is_writable() {
            self.set_ready(&mut waiters, Direction::Write, woken);
        }
    }

    /// Called when the reactor closes. The waiters try again, and register with another.
    pub(super) fn orphan(&self, woken: &mut Vec<Waker>) {
        let mut waiters = self.waiters.lock();
        waiters.watched = [false; 2];
        self.set_ready(&mut waiters, Direction::Read, woken);
        self.set_ready(&mut waiters, Direction::Write, woken);
    }

    fn set_ready(&self, waiters: &mut Waiters, direction: Direction, woken: &mut Vec<Waker>) {
        let word = &self.words[direction as usize];
        // The count changes only under the lock, and a clearing that races with this may be undone.
        word.store((word.load(Relaxed) + EVENT) | READY, Release);
        woken.extend(waiters.lists[direction as usize].drain(..).map(|(_, waker)| waker));
    }
}

struct Registration {
    reactor: Arc<Reactor>,
    token: Token,
    interest: Interest,
}

/// The reactor's side of a non-blocking descriptor. It must be dropped before that is closed.
pub(crate) struct Source {
    fd: RawFd,
    readiness: Arc<Readiness>,
    registration: Mutex<Option<Registration>>,
}

impl Source {
    pub(crate) fn new(fd: RawFd) -> Source {
        let readiness = Arc::new(Readiness {
            words: [AtomicU64::new(READY), AtomicU64::new(READY)],
            irregular: AtomicBool::new(false),
            waiters: Mutex::default(),
        });
        Source { fd, readiness, registration: Mutex::new(None) }
    }

    /// Says whether a call is worth trying.
    #[inline]
    pub(crate) fn check(&self, direction: Direction) -> Option<Seen> {
        let word = self.readiness.words[direction as usize].load(Acquire);
        (word & READY != 0).then_some(Seen(word))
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
        if !self.readiness.irregular.load(Relaxed) {
            self.clear(direction, seen);
        }
    }

    /// Leaves `waker` for the next event, and says whether it did. If not, the descriptor may be
    /// ready by now. `reactor` is asked for only if the descriptor has none.
    #[inline]
    pub(crate) fn wait(
        &self,
        direction: Direction,
        waker: &Waker,
        ticket: Option<&mut Ticket>,
        reactor: impl Fn() -> io::Result<Arc<Reactor>>,
    ) -> io::Result<bool> {
        let side = direction as usize;
        let mut waiters = self.readiness.waiters.lock();
        while !waiters.watched[side] {
            drop(waiters);
            self.watch(direction, &reactor)?;
            waiters = self.readiness.waiters.lock();
        }
        let word = self.readiness.words[side].load(Acquire);
        if word & READY != 0 {
            return Ok(false);
        }
        let Waiters { lists, last_ticket, .. } = &mut *waiters;
        let list = &mut lists[side];
        let Some(ticket) = ticket else {
            if !list.iter().any(|(number, held)| *number == 0 && held.will_wake(waker)) {
                list.push((0, waker.clone()));
            }
            return Ok(true);
        };
        let stale = ticket.take_from(list, word);
        *last_ticket += 1;
        list.push((*last_ticket, waker.clone()));
        ticket.0 = Some((*last_ticket, Seen(word)));
        drop(waiters);
        drop(stale);
        Ok(true)
    }

    /// Takes back the waker of a future that is being dropped.
    #[inline]
    pub(crate) fn withdraw(&self, direction: Direction, ticket: &mut Ticket) {
        let word = self.readiness.words[direction as usize].load(Relaxed);
        if ticket.is_listed(word) {
            let list = direction as usize;
            // Bound, so that the waker is dropped after the lock.
            let _waker = ticket.take_from(&mut self.readiness.waiters.lock().lists[list], word);
        }
    }

    /// Has a reactor report a direction. Asking for writes only on need spares most sockets those events.
    #[cold]
    fn watch(
        &self,
        direction: Direction,
        reactor: &dyn Fn() -> io::Result<Arc<Reactor>>,
    ) -> io::Result<()> {
        let mut registration = self.registration.lock();
        if let Some(old) = registration.take_if(|old| old.reactor.is_closed()) {
            old.reactor.deregister(self.fd, old.token);
        }
        if let Some(Registration { reactor, token, interest }) = &mut *registration {
            reactor.reregister(self.fd, *token, *interest | direction.interest())?;
            *interest |= direction.interest();
        } else {
            let (reactor, interest) = (reactor()?, direction.interest());
            let token = reactor.register(self.fd, interest, &self.readiness)?;
            *registration = token.map(|token| Registration { reactor, token, interest });
        }
        if let Some(Registration { reactor, .. }) = &*registration {
            let mut waiters = self.readiness.waiters.lock();
            // Under the lock, so that `orphan` comes either after this or after the closing is seen.
            waiters.watched[direction as usize] = !reactor.is_closed();
        }
        Ok(())
    }
}

impl Ticket {
    /// Each event empties the list, so a ticket from before the last is not in it.
    fn is_listed(&self, word: u64) -> bool {
        self.0.is_some_and(|(_, seen)| seen.0 / EVENT == word / EVENT)
    }

    fn take_from(&mut self, list: &mut Vec<(u64, Waker)>, word: u64) -> Option<Waker> {
        let listed = self.is_listed(word);
        let (number, _) = self.0.take().filter(|_| listed)?;
        let index = list.iter().position(|entry| entry.0 == number)?;
        Some(list.remove(index).1)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some(Registration { reactor, token, .. }) = self.registration.get_mut() {
            reactor.deregister(self.fd, *token);
        }
    }
}
