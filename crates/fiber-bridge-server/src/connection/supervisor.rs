//! The supervisor is the task that accepts connections, starts their handlers and sees how each
//! ends.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::sync::Latch;
use fiber_bridge::{CancelOnDrop, JoinError, promise, time};
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt, select_biased};

use super::socket::Socket;
use super::transport::{Timeouts, Transport};
use super::{Connection, Listener};
use crate::activity::Activity;
use crate::admission::{Admission, Permit};
use crate::{Address, Incident, StopReport};

/// How long a stop waits for the handlers that it has cancelled. Their writes have a grace of one
/// second, and they must have time to end after that.
const UNWINDING: Duration = Duration::from_millis(1250);

pub(super) type Handler = Arc<dyn Fn(Connection) -> io::Result<()> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) max_connections: usize,
    pub(super) timeouts: Timeouts,
    pub(super) report: Arc<dyn Fn(Incident) + Send + Sync>,
}

pub(super) struct Supervisor {
    settings: Settings,
    handler: Handler,
    connections: Arc<AtomicUsize>,
    stop: Arc<Latch>,
}

impl Supervisor {
    pub(super) fn new(settings: Settings, handler: Handler, connections: Arc<AtomicUsize>) -> Self {
        Supervisor { settings, handler, connections, stop: Arc::new(Latch::new(1)) }
    }

    pub(super) async fn run(
        self,
        listener: Listener,
        stop: promise::Future<Duration>,
    ) -> StopReport {
        let mut running = FuturesUnordered::new();
        let limit = self.serve(listener, stop, &mut running).await;

        let open = running.len();
        self.stop.count_down();
        let truncated = self.drain(&mut running, limit).await;
        let late = running.len();
        running.iter().for_each(|connection| connection.fiber.cancel());
        self.drain(&mut running, UNWINDING).await;
        let remaining = running.len();
        StopReport {
            finished: open - late - truncated,
            truncated,
            cancelled: late - remaining,
            remaining,
        }
    }

    /// Accepts until it is told to stop, and returns the time that the stop allows.
    async fn serve(
        &self,
        listener: Listener,
        stop: promise::Future<Duration>,
        running: &mut FuturesUnordered<Running>,
    ) -> Duration {
        let admission = Admission::new(self.settings.max_connections);
        let admit = |()| admission.admit(|| listener.accept(), |incident| self.report(incident));
        let (mut admitted, mut stop) = (pin!(stream::repeat(()).then(admit).fuse()), stop.fuse());
        loop {
            select_biased! {
                limit = stop => return limit.unwrap_or(Duration::ZERO),
                ended = running.select_next_some() => self.settle(ended),
                ((socket, peer), permit) = admitted.select_next_some() => {
                    running.push(self.start(socket, peer, permit));
                }
            }
        }
    }

    /// Waits for the handlers, and returns how many of those that have ended were truncated.
    async fn drain(&self, running: &mut FuturesUnordered<Running>, limit: Duration) -> usize {
        let mut truncated = 0;
        let all = async {
            while let Some(ended) = running.next().await {
                truncated += usize::from(ended.is_truncated);
                self.settle(ended);
            }
        };
        let _some_are_left = time::timeout(limit, all).await;
        truncated
    }

    fn start(&self, socket: Socket, peer: Address, permit: Permit) -> Running {
        let is_truncated = Arc::<AtomicBool>::default();
        let transport = Transport {
            socket,
            target: Default::default(),
            peer: peer.clone(),
            timeouts: self.settings.timeouts,
            stop: self.stop.clone(),
            activity: Activity::default(),
            is_truncated: is_truncated.clone(),
        };
        self.connections.fetch_add(1, Relaxed);
        let handler = self.handler.clone();
        let fiber = fiber::spawn(move || handler(Connection::new(transport))).cancel_on_drop();
        Running {
            fiber,
            peer,
            is_truncated,
            connections: self.connections.clone(),
            _permit: permit,
        }
    }

    fn settle(&self, Ended { peer, outcome, .. }: Ended) {
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) if Cancelled::matches(&error) && self.stop.try_wait() => {}
            Ok(Err(error)) => self.report(Incident::Error(peer, error)),
            Err(error) if error.is_cancelled() => {}
            Err(error) if error.is_refused() => self.report(Incident::Refused(peer, error)),
            Err(error) => self.report(Incident::Panic(peer, error)),
        }
    }

    fn report(&self, incident: Incident) {
        let report = AssertUnwindSafe(|| (self.settings.report)(incident));
        let _told_by_the_panic_hook = panic::catch_unwind(report);
    }
}

/// A connection whose handler has not been seen to end.
struct Running {
    fiber: CancelOnDrop<io::Result<()>>,
    peer: Address,
    is_truncated: Arc<AtomicBool>,
    connections: Arc<AtomicUsize>,
    _permit: Permit,
}

struct Ended {
    peer: Address,
    outcome: Result<io::Result<()>, JoinError>,
    is_truncated: bool,
}

impl Future for Running {
    type Output = Ended;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ended> {
        let outcome = ready!(self.fiber.poll_unpin(cx));
        let is_truncated = self.is_truncated.load(Relaxed);
        Poll::Ready(Ended { peer: self.peer.clone(), outcome, is_truncated })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.connections.fetch_sub(1, Relaxed);
    }
}
