//! One descriptor's readiness, and those who wait for it.
//!
//! A descriptor is registered edge-triggered, when it first has to be waited for, with the reactor
//! of the worker that waits. It moves only if its waits keep coming from another. Each
//! direction has a word that says whether it may be ready, beside a count of its events:
//!
//! ```text
//!               an event: count + 1, wake everybody
//!  not ready  -------------------------------------->  may be ready
//!             <--------------------------------------
//!               the call said EAGAIN, and the count is what it was before the call
//! ```

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;
use std::{io, mem};

use mio::event::Event;
use mio::{Interest, Token};
use parking_lot::Mutex;

use super::{Reactor, ReactorId};

const READY: u64 = 1;
const EVENT: u64 = 2;
/// The waits from another worker after which a descriptor follows. A move is two system calls.
const STRAYS: u8 = 8;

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

impl Seen {
    /// Whether a call is worth trying.
    #[inline]
    pub(crate) fn may_be_ready(self) -> bool {
        self.0 & READY != 0
    }
}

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
    /// That reactor.
    home: Option<ReactorId>,
    /// How many waits in a row have come from other workers than its own.
    strays: u8,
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
        self.set_both_ready(&mut waiters, woken);
    }

    fn set_both_ready(&self, waiters: &mut Waiters, woken: &mut Vec<Waker>) {
        self.set_ready(waiters, Direction::Read, woken);
        self.set_ready(waiters, Direction::Write, woken);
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
        if !self.readiness.irregular.load(Relaxed) {
            self.clear(direction, seen);
        }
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
        let mut moving = waiters.should_move(here);
        while moving || !waiters.watched[side] {
            drop(waiters);
            self.watch(direction, mem::take(&mut moving), reactor)?;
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

    /// Has every waiter try its call again.
    pub(crate) fn rouse(&self) {
        let mut woken = Vec::new();
        self.readiness.set_both_ready(&mut self.readiness.waiters.lock(), &mut woken);
        super::wake_all(&mut woken);
    }

    /// Has a reactor report a direction. Asking for writes only on need spares most sockets those events.
    #[cold]
    fn watch(
        &self,
        direction: Direction,
        moving: bool,
        reactor: fn() -> io::Result<Arc<Reactor>>,
    ) -> io::Result<()> {
        let mut registration = self.registration.lock();
        let asked = direction.interest();
        let interest = registration.as_ref().map_or(asked, |old| old.interest | asked);
        if let Some(old) = registration.as_mut().filter(|old| !moving && !old.reactor.is_closed()) {
            old.reactor.reregister(self.fd, old.token, interest)?;
            old.interest = interest;
        } else {
            // Registering reports what is ready already, so no edge falls between the two reactors.
            let reactor = reactor()?;
            match reactor.register(self.fd, interest, &self.readiness) {
                Ok(Some(token)) => {
                    let old = registration.replace(Registration { reactor, token, interest });
                    old.inspect(|old| old.reactor.deregister(self.fd, old.token));
                }
                // A move is only for speed.
                Err(error) if !moving => return Err(error),
                Ok(None) | Err(_) => return Ok(()),
            }
        }
        if let Some(Registration { reactor, .. }) = &*registration {
            let mut waiters = self.readiness.waiters.lock();
            // Under the lock, so that `orphan` comes either after this or after the closing is seen.
            waiters.watched[direction as usize] = !reactor.is_closed();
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
        let alone = || self.lists.iter().all(Vec::is_empty);
        self.strays = if astray && alone() { self.strays % STRAYS + 1 } else { 0 };
        self.strays == STRAYS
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
