//! What a session's handles share with the task that drives it.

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
use super::event::Notice;
use super::hub::Hub;
use super::{Dropped, Event, Protocol, Session};
use crate::activity::Activity;
use crate::admission::Slot;

#[derive(Debug)]
pub(super) struct State {
    pub(super) id: u64,
    pub(super) protocol: Protocol,
    pub(super) peer: SocketAddr,
    pub(super) hub: Arc<Hub>,
    pub(super) inbound: ByteQueue,
    pub(super) outbound: ByteQueue,
    /// Held through a whole send, so that one in several pieces is not mixed with another.
    pub(super) sending: sync::Mutex<()>,
    pub(super) target: WriteTarget,
    pub(super) closing: Latch,
    pub(super) aborting: Latch,
    /// When the peer last sent something, or over TCP took something.
    pub(super) heard: Activity,
    pub(super) sent: Activity,
    /// It has given up on something queued since its server began to stop.
    pub(super) is_truncated: AtomicBool,
    pub(super) dropped: Mutex<Dropped>,
    /// Held while a message goes into `inbound`, so that its event cannot come after `Closed`.
    news: Mutex<Option<News>>,
}

/// A session's way to its server's events, until it has sent `Closed`.
#[derive(Debug)]
struct News {
    events: Sender<Notice>,
    /// The server's own handle, which keeps the session open.
    session: Session,
    slot: Option<Arc<Slot>>,
    data_is_waiting: bool,
}

impl News {
    fn tell(&self, event: impl FnOnce(Session) -> Event) {
        let notice = Notice { event: event(self.session.clone()), _slot: self.slot.clone() };
        let _server_is_gone = self.events.try_send(notice);
    }
}

impl State {
    pub(super) fn new(hub: Arc<Hub>, protocol: Protocol, peer: SocketAddr) -> State {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        State {
            id: NEXT_ID.fetch_add(1, Relaxed),
            protocol,
            peer,
            inbound: ByteQueue::new(protocol, hub.settings.inbound_bytes),
            outbound: ByteQueue::new(protocol, hub.settings.outbound_bytes),
            hub,
            sending: sync::Mutex::new(()),
            target: WriteTarget::default(),
            closing: Latch::new(1),
            aborting: Latch::new(1),
            heard: Activity::default(),
            sent: Activity::default(),
            is_truncated: AtomicBool::new(false),
            dropped: Mutex::default(),
            news: Mutex::default(),
        }
    }

    pub(super) fn announce(
        &self,
        events: Sender<Notice>,
        session: Session,
        slot: Option<Arc<Slot>>,
    ) {
        let news = News { events, session, slot, data_is_waiting: false };
        self.news.lock().insert(news).tell(Event::Connected);
    }

    /// Hands the user what has arrived, with the outcome of [`ByteQueue::try_push`].
    pub(super) fn deliver(&self, message: &[u8]) -> Option<io::Result<()>> {
        self.heard.note();
        let mut news = self.news.lock();
        let pushed = self.inbound.try_push(message);
        if let (Some(Ok(())), Some(news @ News { data_is_waiting: false, .. })) =
            (&pushed, &mut *news)
        {
            news.data_is_waiting = true;
            news.tell(Event::Data);
        }
        pushed
    }

    pub(super) fn data_was_noticed(&self) {
        if let Some(news) = &mut *self.news.lock() {
            news.data_is_waiting = false;
        }
    }

    /// Says that nothing more will arrive, and why. Only the first call counts.
    pub(super) fn end_input(&self, end: Result<(), Failure>) {
        self.inbound.close(end.clone());
        let Some(news) = self.news.lock().take() else { return };
        if let Err(failure) = end {
            news.tell(|session| Event::Error(session, failure.into()));
        }
        news.tell(Event::Closed);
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
        if self.hub.stopping.try_wait() {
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
        add(&mut self.hub.dropped.lock());
    }
}

pub(super) fn aborted() -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, "the session was aborted")
}
