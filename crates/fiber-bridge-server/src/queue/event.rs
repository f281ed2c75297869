//! What a server tells its user.

use std::io;
use std::sync::Arc;

use super::Session;
use crate::admission::Slot;

/// News of a session. Each gives `Connected`, any number of `Data`, perhaps an `Error`, and
/// `Closed`, in that order.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A session has begun. The server keeps it open, whether or not this handle is kept.
    Connected(Session),
    /// Something has been added to the inbound queue. Take all that is there: one event may stand
    /// for several messages, and the next comes only with more.
    Data(Session),
    /// The session has failed or expired.
    Error(Session, io::Error),
    /// Nothing more will arrive, though what has arrived can still be taken.
    ///
    /// A TCP peer that has only ended its own sending can still be answered, until the session
    /// is [closed](Session::close) or its last handle is dropped.
    Closed(Session),
}

impl Event {
    /// The session that it is about.
    pub fn session(&self) -> &Session {
        let (Event::Connected(session)
        | Event::Data(session)
        | Event::Error(session, _)
        | Event::Closed(session)) = self;
        session
    }
}

/// An event that the user has not taken yet.
///
/// It holds its session's slot, and a session has at most one of each kind waiting. That bounds
/// them all.
#[derive(Debug)]
pub(super) struct Notice {
    pub(super) event: Event,
    pub(super) _slot: Option<Arc<Slot>>,
}

impl Notice {
    pub(super) fn take(self) -> Event {
        if let Event::Data(session) = &self.event {
            session.state().data_was_noticed();
        }
        self.event
    }
}
