//! The sessions of one server share its settings, its counters and the signals to stop.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use fiber_bridge::Handle;
use fiber_bridge::sync::Latch;
use fiber_bridge::time::{self, Elapsed};
use parking_lot::Mutex;

use super::Dropped;
use crate::StopReport;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) max_sessions: usize,
    pub(super) inbound_bytes: usize,
    pub(super) outbound_bytes: usize,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) linger: Duration,
}

/// A client with no server has one to itself.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) settings: Settings,
    pub(super) runtime: Handle,
    pub(super) stopping: Latch,
    pub(super) aborting: Latch,
    pub(super) sessions: AtomicUsize,
    pub(super) dropped: Mutex<Dropped>,
    /// How the sessions have ended since the stop began.
    pub(super) report: Mutex<StopReport>,
}

impl Shared {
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
