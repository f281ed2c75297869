//! What a descriptor's owner shares with the reactor: its readiness, and those who wait for it.
//!
//! Each direction has a word that says whether it may be ready, beside a count of its events:
//!
//! ```text
//!               an event: count + 1, wake the first waiter
//!  not ready  -------------------------------------------->  may be ready
//!             <--------------------------------------------
//!               the call said EAGAIN, and the count is what it was before the call
//! ```
//!
//! One datagram must not wake a thousand waiters, yet the first may take only a part of what has
//! come, be dropped, or never be polled. So an event that leaves waiters behind arms the descriptor
//! again, and epoll reports it once more if it is still ready. Each event that comes before any
//! call has said `EAGAIN` wakes twice as many as the last. That would go round for ever if no
//! waiter had a use for what is ready, so after as many such events as there are waiters, one wakes
//! them all and arms nothing.
//!
//! Where the kernel may send no event, a timer stands in for one.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::event::Event;
use mio::{Interest, Token};

use super::reactor::{Listener, Reactor, ReactorId};
use super::relay::wake_all;
use super::timer_entry::TimerEntry;
use super::waiters::Queue;
use crate::sys::lock::Mutex;
use crate::sys::{Process, poll};

pub(super) const READY: u64 = 1;
const EVENT: u64 = 2;
const BOTH: [Direction; 2] = [Direction::Read, Direction::Write];
/// The pauses of the timer that stands in for events. They double while the wait lasts.
const FIRST_PAUSE: Duration = Duration::from_millis(16);
const LONGEST_PAUSE: Duration = Duration::from_millis(256);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    /// What `poll(2)` calls it.
    pub(crate) fn poll_events(self) -> i16 {
        match self {
            Direction::Read => libc::POLLIN,
            Direction::Write => libc::POLLOUT,
        }
    }

    pub(super) fn interest(self) -> Interest {
        match self {
            Direction::Read => poll::READING,
            Direction::Write => Interest::WRITABLE,
        }
    }
}

pub(super) struct Readiness {
    pub(super) words: [AtomicU64; 2],
    /// For each direction, the number of the last waiter that was woken.
    pub(super) last_woken: [AtomicU64; 2],
    /// A hang-up, an error or urgent data has been seen.
    pub(super) irregular: AtomicBool,
    pub(super) waiters: Mutex<Waiters>,
    /// Locked before `waiters`. The descriptor stays open while this is locked and has a reactor.
    pub(super) registration: Mutex<Option<Registration>>,
    pub(super) fd: RawFd,
}

#[derive(Default)]
pub(super) struct Waiters {
    pub(super) queues: [Queue; 2],
    /// The directions whose waiters some reactor will wake.
    pub(super) watched: [bool; 2],
    /// That reactor.
    pub(super) home: Option<ReactorId>,
    /// The process in which all this holds.
    pub(super) process: Process,
    /// How many waits in a row have come from other workers than its own.
    pub(super) strays: u8,
    /// The directions that need the timer.
    pub(super) by_clock: [bool; 2],
    pub(super) has_timer: bool,
    /// The next event wakes two to the power of this many.
    doublings: [u8; 2],
    /// How many events in a row have left waiters behind.
    partial_events: usize,
}

pub(super) struct Registration {
    pub(super) reactor: Arc<Reactor>,
    /// `None` if epoll refuses the descriptor.
    pub(super) token: Option<Token>,
    pub(super) interest: Interest,
    pub(super) timer: Option<Box<TimerEntry>>,
}

impl Readiness {
    pub(super) fn new(fd: RawFd, by_clock: [bool; 2]) -> Readiness {
        Readiness {
            words: [AtomicU64::new(READY), AtomicU64::new(READY)],
            last_woken: Default::default(),
            irregular: AtomicBool::new(false),
            waiters: Mutex::new(Waiters { by_clock, ..Waiters::default() }),
            registration: Mutex::new(None),
            fd,
        }
    }

    /// Has every waiter try its call again.
    pub(super) fn rouse(&self) {
        let mut woken = Vec::new();
        for direction in BOTH {
            self.set_ready(&mut self.waiters.lock(), direction, true, &mut woken);
        }
        wake_all(&mut woken);
    }

    /// Counts an event and takes the waiters that it wakes. Says whether any are left.
    #[inline]
    fn set_ready(
        &self,
        waiters: &mut Waiters,
        direction: Direction,
        everybody: bool,
        woken: &mut Vec<Waker>,
    ) -> bool {
        let side = direction as usize;
        let word = self.words[side].load(Relaxed);
        // The count changes only under the lock, and a clearing that races with this may be undone.
        self.words[side].store((word + EVENT) | READY, Release);

        let (queue, doublings) = (&mut waiters.queues[side], &mut waiters.doublings[side]);
        *doublings = if word & READY == 0 { 0 } else { (*doublings + 1).min(31) };
        let count = if everybody { usize::MAX } else { 1 << *doublings };
        if let Some(last) = queue.take_first(count, woken) {
            self.last_woken[side].store(last, Relaxed);
        }
        !queue.is_empty()
    }

    /// Sets the timer that stands in for events. The caller must have set `has_timer`.
    #[cold]
    pub(super) fn start_timer(self: &Arc<Self>) {
        self.set_timer(FIRST_PAUSE);
    }

    fn set_timer(self: &Arc<Self>, pause: Duration) {
        let mut registration = self.registration.lock();
        let Some(Registration { reactor, token, timer, .. }) = &mut *registration else { return };
        // A paused clock would jump from one tick to the next for as long as the wait lasts.
        if reactor.clock.is_paused() && token.is_some() {
            self.waiters.lock().has_timer = false;
            return;
        }
        let tick = Arc::new(Tick { readiness: self.clone(), pause }).into();
        *timer = TimerEntry::new(reactor.clone(), reactor.clock.now() + pause, &tick).map(Box::new);
        if timer.is_none() {
            // The reactor has closed, and does not know of a descriptor that epoll refused.
            let mut woken = Vec::new();
            self.waiters.lock().has_timer = false;
            self.orphan(&mut woken);
            drop(registration);
            wake_all(&mut woken);
        }
    }
}

impl Listener for Readiness {
    fn record(&self, event: &Event, woken: &mut Vec<Waker>) -> bool {
        let broken = event.is_error() || event.is_write_closed();
        if broken || event.is_read_closed() || event.is_priority() {
            self.irregular.store(true, Relaxed);
        }
        let readable = broken || event.is_readable() || event.is_read_closed();
        let ready = [readable, broken || event.is_writable()];

        let mut waiters = self.waiters.lock();
        let everybody = waiters.partial_events >= waiters.queues.iter().map(Queue::len).sum();
        let mut some_are_left = false;
        for direction in BOTH.into_iter().filter(|&direction| ready[direction as usize]) {
            some_are_left |= self.set_ready(&mut waiters, direction, everybody, woken);
        }
        waiters.partial_events = if some_are_left { waiters.partial_events + 1 } else { 0 };
        some_are_left
    }

    fn rearm(self: Arc<Self>) -> Waker {
        Arc::new(Rearm(self)).into()
    }

    fn orphan(&self, woken: &mut Vec<Waker>) {
        let mut waiters = self.waiters.lock();
        waiters.watched = [false; 2];
        for direction in BOTH {
            self.set_ready(&mut waiters, direction, true, woken);
        }
    }
}

impl Registration {
    /// Asks for `self.interest`. epoll then reports what is ready already, as if it were an edge.
    pub(super) fn renew(&self, fd: RawFd) -> io::Result<()> {
        self.token.map_or(Ok(()), |token| self.reactor.reregister(fd, token, self.interest))
    }

    pub(super) fn deregister(&self, fd: RawFd) {
        if let Some(token) = self.token {
            self.reactor.deregister(fd, token);
        }
    }
}

/// Has epoll report a descriptor again if it is still ready.
struct Rearm(Arc<Readiness>);

impl Wake for Rearm {
    fn wake(self: Arc<Self>) {
        let renewed = self.0.registration.lock().as_ref().map(|known| known.renew(self.0.fd));
        if let Some(Err(_)) = renewed {
            self.0.rouse();
        }
    }
}

/// The end of one pause of the timer that stands in for events.
struct Tick {
    readiness: Arc<Readiness>,
    pause: Duration,
}

impl Wake for Tick {
    fn wake(self: Arc<Self>) {
        let (readiness, mut woken) = (&self.readiness, Vec::new());
        let mut waiters = readiness.waiters.lock();
        for direction in BOTH {
            if waiters.by_clock[direction as usize] {
                readiness.set_ready(&mut waiters, direction, false, &mut woken);
            }
        }
        waiters.has_timer = !woken.is_empty();
        drop(waiters);
        if !woken.is_empty() {
            readiness.set_timer((2 * self.pause).min(LONGEST_PAUSE));
        }
        wake_all(&mut woken);
    }
}
