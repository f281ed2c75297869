//! What the sessions of one server share.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use fiber_bridge::Handle;
use fiber_bridge::channel::Sender;
use fiber_bridge::sync::{Latch, WaitGroup};
use fiber_bridge::time::{self, Elapsed};
use parking_lot::Mutex;

use super::driver::Driver;
use super::event::Notice;
use super::state::State;
use super::{Builder, Dropped, Protocol, Session};
use crate::StopReport;
use crate::admission::Slot;

/// A client with no server has one to itself.
#[derive(Debug)]
pub(super) struct Hub {
    pub(super) settings: Builder,
    pub(super) runtime: Handle,
    pub(super) stopping: Latch,
    pub(super) aborting: Latch,
    pub(super) sessions: AtomicUsize,
    pub(super) dropped: Mutex<Dropped>,
    /// How the sessions have ended since the stop began.
    pub(super) report: Mutex<StopReport>,
}

impl Hub {
    /// [`time::timeout`] that falls back on the server's runtime for its timer. A plain thread would
    /// otherwise have to start the default one, which fails when the process is out of descriptors.
    pub(super) async fn timeout<F: Future>(
        &self,
        limit: Duration,
        future: F,
    ) -> Result<F::Output, Elapsed> {
        let mut timeout = pin!(async { time::timeout(limit, future).await });
        poll_fn(|cx| match Handle::try_current() {
            Some(_) => timeout.as_mut().poll(cx),
            None => self.runtime.enter(|| timeout.as_mut().poll(cx)),
        })
        .await
    }
}

/// The right to open sessions on a hub. A stop waits until every one of these has been dropped.
#[derive(Clone, Debug)]
pub(super) struct Opener {
    pub(super) hub: Arc<Hub>,
    events: Option<Sender<Notice>>,
    /// Last, so that whoever waits for it finds the events disconnected.
    tasks: WaitGroup,
}

impl Opener {
    pub(super) fn new(settings: Builder, events: Option<Sender<Notice>>) -> Opener {
        let hub = Hub {
            settings,
            runtime: Handle::current(),
            stopping: Latch::new(1),
            aborting: Latch::new(1),
            sessions: AtomicUsize::new(0),
            dropped: Mutex::default(),
            report: Mutex::default(),
        };
        Opener { hub: Arc::new(hub), events, tasks: WaitGroup::new() }
    }

    pub(super) fn open(
        &self,
        protocol: Protocol,
        peer: SocketAddr,
        slot: Option<Slot>,
    ) -> (Session, Driver) {
        let (state, slot) =
            (Arc::new(State::new(self.hub.clone(), protocol, peer)), slot.map(Arc::new));
        let session = Session::new(state.clone());
        let driver = Driver::new(state, slot.clone(), self.tasks.clone());
        if let Some(events) = &self.events {
            session.state().announce(events.clone(), session.clone(), slot);
        }
        (session, driver)
    }

    pub(super) fn into_tasks(self) -> WaitGroup {
        self.tasks
    }
}
