//! A session's handles share this state with the task that drives it.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fiber_bridge::channel::Sender;
use fiber_bridge::io::WriteTarget;
use fiber_bridge::sync::{self, Latch};
use parking_lot::Mutex;

use super::byte_queue::{ByteQueue, Failure};
use super::shared::Shared;
use super::{Dropped, Protocol};
use crate::activity::Activity;
use crate::admission::Permit;

#[derive(Debug)]
pub(super) struct State {
    pub(super) id: u64,
    pub(super) protocol: Protocol,
    pub(super) peer: SocketAddr,
    pub(super) shared: Arc<Shared>,
    pub(super) inbound: ByteQueue,
    pub(super) outbound: ByteQueue,
    /// Held through a whole send, so that one in several pieces is not mixed with another.
    pub(super) sending: sync::Mutex<()>,
    pub(super) target: WriteTarget,
    pub(super) closing: Latch,
    pub(super) aborting: Latch,
    /// When the peer last sent something, or over TCP took something.
    pub(super) received: Activity,
    pub(super) sent: Activity,
    /// It has given up on something queued since its server began to stop.
    pub(super) is_truncated: AtomicBool,
    pub(super) dropped: Mutex<Dropped>,
    /// Held while a message goes into `inbound`, so that its event cannot come after `Closed`.
    sink: Mutex<Option<EventSink>>,
}

/// The reference that all handles of a session share. Dropping it closes the session.
#[derive(Debug)]
pub(super) struct SessionRef(pub(super) Arc<State>);

impl Drop for SessionRef {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// An event that the user has not taken yet.
///
/// It holds its session's permit, and a session has at most one of each kind waiting. That bounds
/// them all.
#[derive(Debug)]
pub(super) struct PendingEvent {
    pub(super) kind: EventKind,
    pub(super) session: Arc<SessionRef>,
    _permit: Option<Arc<Permit>>,
}

#[derive(Debug)]
pub(super) enum EventKind {
    Connected,
    Data,
    Error(io::Error),
    Closed,
}

/// A session sends its events to its server through this, until it has sent `Closed`.
#[derive(Debug)]
struct EventSink {
    events: Sender<PendingEvent>,
    /// The server's own reference, which keeps the session open.
    session: Arc<SessionRef>,
    permit: Option<Arc<Permit>>,
    data_is_waiting: bool,
}

impl EventSink {
    fn emit(&self, kind: EventKind) {
        let event =
            PendingEvent { kind, session: self.session.clone(), _permit: self.permit.clone() };
        let _server_is_gone = self.events.try_send(event);
    }
}

impl State {
    pub(super) fn new(shared: Arc<Shared>, protocol: Protocol, peer: SocketAddr) -> State {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        State {
            id: NEXT_ID.fetch_add(1, Relaxed),
            protocol,
            peer,
            inbound: ByteQueue::new(protocol, shared.settings.inbound_bytes),
            outbound: ByteQueue::new(protocol, shared.settings.outbound_bytes),
            shared,
            sending: sync::Mutex::new(()),
            target: WriteTarget::default(),
            closing: Latch::new(1),
            aborting: Latch::new(1),
            received: Activity::default(),
            sent: Activity::default(),
            is_truncated: AtomicBool::new(false),
            dropped: Mutex::default(),
            sink: Mutex::default(),
        }
    }

    pub(super) fn announce(
        &self,
        events: Sender<PendingEvent>,
        session: Arc<SessionRef>,
        permit: Option<Arc<Permit>>,
    ) {
        let sink = EventSink { events, session, permit, data_is_waiting: false };
        self.sink.lock().insert(sink).emit(EventKind::Connected);
    }

    /// Hands the user what has arrived, with the outcome of [`ByteQueue::try_push`].
    pub(super) fn deliver(&self, message: &[u8]) -> Option<io::Result<()>> {
        self.received.note();
        let mut sink = self.sink.lock();
        let pushed = self.inbound.try_push(message);
        if let (Some(Ok(())), Some(sink @ EventSink { data_is_waiting: false, .. })) =
            (&pushed, &mut *sink)
        {
            sink.data_is_waiting = true;
            sink.emit(EventKind::Data);
        }
        pushed
    }

    pub(super) fn data_event_was_taken(&self) {
        if let Some(sink) = &mut *self.sink.lock() {
            sink.data_is_waiting = false;
        }
    }

    /// Says that nothing more will arrive, and why. Only the first call counts.
    pub(super) fn end_input(&self, end: Result<(), Failure>) {
        self.inbound.close(end.clone());
        let Some(sink) = self.sink.lock().take() else { return };
        if let Err(failure) = end {
            sink.emit(EventKind::Error(failure.into()));
        }
        sink.emit(EventKind::Closed);
    }

    /// Gives up on what has not been sent. The task must have stopped sending.
    pub(super) fn abandon_output(&self, why: Failure) {
        let had_lost = self.outbound.has_lost();
        let lost = self.outbound.abandon(why);
        if !had_lost && self.outbound.has_lost() {
            self.note_loss();
        }
        if self.protocol == Protocol::Udp {
            self.count(|dropped| dropped.unsent += lost as u64);
        }
    }

    /// Notes that something which was queued will never be sent.
    pub(super) fn note_loss(&self) {
        if self.shared.stopping.try_wait() {
            self.is_truncated.store(true, Relaxed);
        }
    }

    pub(super) fn close(&self) {
        self.inbound.close(Ok(()));
        self.outbound.close(Ok(()));
        self.closing.count_down();
    }

    pub(super) fn abort(&self) {
        self.inbound.close(Err(aborted().into()));
        self.outbound.close(Err(aborted().into()));
        self.aborting.count_down();
    }

    /// Counts dropped datagrams, here and for the server.
    pub(super) fn count(&self, add: impl Fn(&mut Dropped)) {
        add(&mut self.dropped.lock());
        add(&mut self.shared.dropped.lock());
    }
}

pub(super) fn aborted() -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, "the session was aborted")
}
