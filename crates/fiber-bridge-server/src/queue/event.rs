//! A server tells its user of each session by events.

use std::io;

use super::Session;
use super::state::{EventKind, PendingEvent};

/// News of a session. Each gives `Connected`, any number of `Data`, perhaps an `Error`, and
/// `Closed`, in that order.
///
/// ```
/// use fiber_bridge_server::queue::{Event, Server, Session};
///
/// let server = Server::new();
/// Session::connect_tcp(server.listen_tcp("127.0.0.1:0")?)?.close();
/// let (first, last) = (server.next_event().unwrap(), server.next_event().unwrap());
/// assert!(matches!((&first, &last), (Event::Connected(_), Event::Closed(_))));
/// assert_eq!(first.session(), last.session());
/// # Ok::<(), std::io::Error>(())
/// ```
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
    /// The session that it is about. [`Event`] has an example.
    pub fn session(&self) -> &Session {
        let (Event::Connected(session)
        | Event::Data(session)
        | Event::Error(session, _)
        | Event::Closed(session)) = self;
        session
    }

    /// Makes the user's event of one that has just left the server's queue.
    pub(super) fn take(PendingEvent { kind, session, .. }: PendingEvent) -> Event {
        match kind {
            EventKind::Connected => Event::Connected(Session(session)),
            EventKind::Data => {
                session.0.data_event_was_taken();
                Event::Data(Session(session))
            }
            EventKind::Error(error) => Event::Error(Session(session), error),
            EventKind::Closed => Event::Closed(Session(session)),
        }
    }
}
