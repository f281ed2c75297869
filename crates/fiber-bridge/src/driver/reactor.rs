//! One epoll instance with its timers, and the right to drive them.
//!
//! To a forked child a reactor is closed. Its epoll instance is still the parent's, and its locks
//! may be held by threads that the child does not have.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Token};
use slab::Slab;

use super::clock::Clock;
use super::oneshot_table::Oneshots;
use super::polled_table::PolledTable;
use super::relay::{Relay, wake_all};
use super::timers::Timers;
use crate::context::interpose;
use crate::shim;
use crate::sys::Process;
use crate::sys::lock::{MappedRwLockReadGuard, Mutex, MutexGuard, RwLock, RwLockReadGuard};
use crate::sys::poll::wait_readable;

const WAKE_TOKEN: Token = Token(usize::MAX);
const ONESHOT_TOKEN: Token = Token(usize::MAX - 1);
const EVENTS_PER_DRIVE: usize = 1024;

pub(crate) struct Reactor {
    pub(super) clock: Arc<Clock>,
    pub(super) process: Process,
    /// Held by whoever is driving.
    poller: Mutex<Poller>,
    /// `None` once closed. The descriptors go then, however long handles and wakers are kept.
    registrar: RwLock<Option<Registrar>>,
    sources: Mutex<Slab<Arc<dyn Listener>>>,
    pub(super) oneshots: Mutex<Oneshots>,
    pub(super) polled: shim::Mutex<PolledTable>,
    /// Sources and both kinds of single wait together.
    pub(super) source_count: AtomicUsize,
    pub(super) timers: Mutex<Timers>,
    relay: Arc<Relay>,
}

/// What a registered descriptor's events go to. It is called under the reactor's locks, so it wakes
/// nobody itself, but adds to `woken`.
pub(super) trait Listener: Send + Sync {
    /// Takes an event, and says whether that has left waiters behind.
    fn record(&self, event: &Event, woken: &mut Vec<Waker>) -> bool;

    /// A waker that has epoll report the descriptor again if it is still ready.
    fn rearm(self: Arc<Self>) -> Waker;

    /// The reactor has closed. The waiters try again, and register with another.
    fn orphan(&self, woken: &mut Vec<Waker>);
}

/// Tells apart the reactors that exist at one time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReactorId(usize);

struct Poller {
    poll: Option<mio::Poll>,
    events: Events,
    /// Collected under the other locks, and woken outside them.
    woken: Vec<Waker>,
}

struct Registrar {
    registry: mio::Registry,
    waker: mio::Waker,
}

impl Reactor {
    pub(crate) fn new(clock: Arc<Clock>) -> io::Result<Reactor> {
        let poll = mio::Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let waker = mio::Waker::new(&registry, WAKE_TOKEN)?;
        let (oneshots, epoll) = Oneshots::new()?;
        registry.register(&mut SourceFd(&epoll), ONESHOT_TOKEN, mio::Interest::READABLE)?;
        let events = Events::with_capacity(EVENTS_PER_DRIVE);
        Ok(Reactor {
            clock,
            process: Process::current(),
            poller: Mutex::new(Poller { poll: Some(poll), events, woken: Vec::new() }),
            registrar: RwLock::new(Some(Registrar { registry, waker })),
            sources: Mutex::default(),
            oneshots: Mutex::new(oneshots),
            polled: shim::Mutex::default(),
            source_count: AtomicUsize::new(0),
            timers: Mutex::default(),
            relay: Arc::default(),
        })
    }

    #[inline]
    pub(crate) fn id(&self) -> ReactorId {
        ReactorId(std::ptr::from_ref(self).addr())
    }

    /// `None` if the reactor is closed.
    fn registrar(&self) -> Option<MappedRwLockReadGuard<'_, Registrar>> {
        let registrar = (!self.process.is_ancestor()).then(|| self.registrar.read())?;
        RwLockReadGuard::try_map(registrar, Option::as_ref).ok()
    }

    /// Takes the right to drive. Whoever means to sleep takes it before saying so, or another
    /// driver could use up the [`wake`](Self::wake) that was meant for them.
    pub(crate) fn driver(&self) -> Driver<'_> {
        Driver { reactor: self, poller: self.poller.lock() }
    }

    /// Wakes whatever is ready now, unless another thread is driving.
    pub(crate) fn drive(&self) {
        if let Some(poller) = self.poller.try_lock() {
            let mut driver = Driver { reactor: self, poller };
            driver.poll(Some(Duration::ZERO));
            driver.dispatch();
        }
    }

    /// [`drive`](Self::drive) for a busy worker, with no system call if there is no descriptor.
    pub(crate) fn drive_if_used(&self) {
        if self.source_count.load(Relaxed) > 0 {
            self.drive();
        } else if let Some(poller) = self.poller.try_lock() {
            Driver { reactor: self, poller }.dispatch();
        }
    }

    /// Ends the current or the next [`Driver::sleep`].
    pub(crate) fn wake(&self) {
        if let Some(registrar) = self.registrar() {
            interpose::disable(|| registrar.waker.wake()).expect("an eventfd can be written to");
        }
    }

    /// Sleeps until one of `reactors` has something to do, or for `limit`. It drives none of them, and
    /// says whether the first has an event.
    pub(crate) fn sleep_on_all(reactors: &[&Reactor], limit: Option<Duration>) -> bool {
        let timeouts = reactors.iter().filter_map(|reactor| reactor.arm());
        let timeout = timeouts.chain(limit).min();
        let registrars: Vec<_> =
            reactors.iter().filter_map(|reactor| reactor.registrar()).collect();
        let mut fds: Vec<_> = registrars.iter().map(|it| it.registry.as_raw_fd()).collect();
        let first = fds.first().copied();
        reactors.iter().for_each(|reactor| reactor.polled.lock().begin_poll(&mut fds));
        wait_readable(&mut fds, timeout);
        reactors.iter().for_each(|reactor| reactor.polled.lock().end_poll(&[], &mut Vec::new()));
        fds.first().copied() == first
    }

    /// When the next timer may be due.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.clock.instant_of(self.timers.lock().next_tick()?)
    }

    pub(crate) fn timer_count(&self) -> usize {
        self.timers.lock().len()
    }

    pub(crate) fn source_count(&self) -> usize {
        self.source_count.load(Relaxed)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.registrar().is_none()
    }

    /// Closes the descriptors, and wakes every waiter so that it moves to another reactor.
    pub(crate) fn close(&self) {
        let mut poller = self.poller.lock();
        poller.poll = None;
        *self.registrar.write() = None;
        self.timers.lock().close(&mut poller.woken);
        self.oneshots.lock().close(&mut poller.woken);
        self.polled.lock().close(&mut poller.woken);
        for (_, source) in &*self.sources.lock() {
            source.orphan(&mut poller.woken);
        }
        wake_all(&mut poller.woken);
    }

    /// Asks to be woken for a timer that is set earlier than the next, and says how long that is.
    fn arm(&self) -> Option<Duration> {
        let next = self.timers.lock().arm()?;
        self.clock.real_time_until(next)
    }

    /// Starts to report a descriptor's edges. `None` means that the reactor is closed.
    pub(super) fn register(
        &self,
        fd: RawFd,
        interest: mio::Interest,
        listener: Arc<dyn Listener>,
    ) -> io::Result<Option<Token>> {
        let Some(registrar) = self.registrar() else { return Ok(None) };
        let token = Token(self.sources.lock().insert(listener));
        self.source_count.fetch_add(1, Relaxed);
        let registered = registrar.registry.register(&mut SourceFd(&fd), token, interest);
        registered.inspect_err(|_| self.remove_source(token)).map(|()| Some(token))
    }

    pub(super) fn reregister(
        &self,
        fd: RawFd,
        token: Token,
        interest: mio::Interest,
    ) -> io::Result<()> {
        match self.registrar() {
            Some(registrar) => registrar.registry.reregister(&mut SourceFd(&fd), token, interest),
            None => Ok(()),
        }
    }

    /// An event that was already fetched may reach the token's next user, which finds nothing to
    /// read or write and waits again.
    pub(super) fn deregister(&self, fd: RawFd, token: Token) {
        if let Some(registrar) = self.registrar() {
            let _closed_already = registrar.registry.deregister(&mut SourceFd(&fd));
        }
        if !self.process.is_ancestor() {
            self.remove_source(token);
        }
    }

    fn remove_source(&self, token: Token) {
        let _source = self.sources.lock().remove(token.0);
        self.source_count.fetch_sub(1, Relaxed);
    }
}

/// The right to drive a reactor.
pub(crate) struct Driver<'a> {
    reactor: &'a Reactor,
    poller: MutexGuard<'a, Poller>,
}

impl Driver<'_> {
    /// Sleeps until there is an event, a timer is due, `limit` has passed, or somebody calls `wake`.
    pub(crate) fn sleep(&mut self, limit: Option<Duration>) {
        self.poll(self.reactor.arm().into_iter().chain(limit).min());
    }

    /// Whether the last sleep fetched any events, or ended a polled wait.
    pub(crate) fn has_events(&self) -> bool {
        !self.poller.events.is_empty() || !self.poller.woken.is_empty()
    }

    fn poll(&mut self, timeout: Option<Duration>) {
        let Poller { poll: Some(poll), events, woken } = &mut *self.poller else { return };
        let (own, mut fds) = (poll.as_raw_fd(), Vec::new());
        let mut fetch = |timeout| match poll.poll(events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                // Unwinding would end a worker, and lose the jobs in its hands.
                eprintln!("fiber-bridge: the reactor's epoll descriptor has failed: {error}");
                std::process::abort();
            }
            _ => {}
        };
        // mio rounds a timeout up to whole milliseconds.
        let is_short = timeout.is_some_and(|it| !it.is_zero() && it < Duration::from_millis(1));
        self.reactor.polled.lock().begin_poll(&mut fds);
        if is_short || !fds.is_empty() {
            fds.push(own);
            wait_readable(&mut fds, timeout);
            if fds.contains(&own) {
                fetch(Some(Duration::ZERO));
            }
        } else {
            fetch(timeout);
        }
        self.reactor.polled.lock().end_poll(&fds, woken);
    }

    /// Wakes the waiters for the events that were fetched, and for the timers that are due.
    pub(crate) fn dispatch(mut self) {
        let Poller { events, woken, .. } = &mut *self.poller;
        if !events.is_empty() {
            let sources = self.reactor.sources.lock();
            for event in &*events {
                if let Some(source) = sources.get(event.token().0) {
                    if source.record(event, woken) {
                        woken.push(source.clone().rearm());
                    }
                } else if event.token() == ONESHOT_TOKEN {
                    self.reactor.oneshots.lock().fire(woken);
                }
            }
            events.clear();
        }
        self.reactor.timers.lock().fire(&self.reactor.clock, woken);
        // A paused clock would jump while the wakers are on their way.
        if !self.reactor.clock.is_paused() {
            self.reactor.relay.take_foreign(woken);
        }
        wake_all(woken);
    }
}
