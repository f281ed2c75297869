//! A listener or a client opens each session through an [`Opener`], which ties it to its server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use fiber_bridge::Handle;
use fiber_bridge::channel::Sender;
use fiber_bridge::sync::{Latch, WaitGroup};
use parking_lot::Mutex;

use super::driver::Driver;
use super::shared::{Settings, Shared};
use super::state::{PendingEvent, SessionRef, State};
use super::{Protocol, Session};
use crate::admission::Permit;

/// The right to open sessions for a server. A stop waits until every one of these has been dropped.
#[derive(Clone, Debug)]
pub(super) struct Opener {
    pub(super) shared: Arc<Shared>,
    events: Option<Sender<PendingEvent>>,
    /// Last, so that whoever waits for it finds the events disconnected.
    tasks: WaitGroup,
}

impl Opener {
    pub(super) fn new(settings: Settings, events: Option<Sender<PendingEvent>>) -> Opener {
        let shared = Shared {
            settings,
            runtime: Handle::current(),
            stopping: Latch::new(1),
            aborting: Latch::new(1),
            sessions: AtomicUsize::new(0),
            dropped: Mutex::default(),
            report: Mutex::default(),
        };
        Opener { shared: Arc::new(shared), events, tasks: WaitGroup::new() }
    }

    pub(super) fn open(
        &self,
        protocol: Protocol,
        peer: SocketAddr,
        permit: Option<Permit>,
    ) -> (Session, Driver) {
        let (state, permit) =
            (Arc::new(State::new(self.shared.clone(), protocol, peer)), permit.map(Arc::new));
        let session = Arc::new(SessionRef(state.clone()));
        let driver = Driver::new(state, permit.clone(), self.tasks.clone());
        if let Some(events) = &self.events {
            driver.state.announce(events.clone(), session.clone(), permit);
        }
        (Session(session), driver)
    }

    pub(super) fn into_tasks(self) -> WaitGroup {
        self.tasks
    }
}
