//! A task drives each session through its life, which is the same for both protocols.
//!
//! 1. It receives and transmits, each until that direction ends.
//! 2. A close, an expiry or a stop ends both queues. What is queued is still transmitted, for as
//!    long as that makes progress.
//! 3. However the task ends, also by a shutdown of the runtime, the queues are ended and the user
//!    is told.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fiber_bridge::sync::WaitGroup;
use futures::future::try_join;
use futures_lite::FutureExt;

use super::Protocol;
use super::byte_queue::Failure;
use super::state::{State, aborted};
use crate::admission::Permit;

#[derive(Debug)]
pub(super) struct Driver {
    pub(super) state: Arc<State>,
    /// The first, which is the cause of any others.
    failure: OnceLock<Failure>,
    has_finished: bool,
    _permit: Option<Arc<Permit>>,
    _task: WaitGroup,
}

impl Driver {
    pub(super) fn new(state: Arc<State>, permit: Option<Arc<Permit>>, task: WaitGroup) -> Driver {
        state.shared.sessions.fetch_add(1, Relaxed);
        Driver {
            state,
            failure: OnceLock::new(),
            has_finished: false,
            _permit: permit,
            _task: task,
        }
    }

    /// Returns when the socket should be closed. `taken` changes whenever the peer takes bytes.
    pub(super) async fn run(
        &mut self,
        receive: impl Future<Output = io::Result<()>>,
        transmit: impl Future<Output = io::Result<()>>,
        taken: impl Fn() -> u64,
    ) {
        let state = &self.state;
        let receive = async {
            receive.await?;
            state.end_input(self.outcome());
            Ok(())
        };
        let transmit = async {
            match (transmit.await, state.protocol) {
                // What the peer sent before it went away is still to be received.
                (Err(error), Protocol::Tcp) => state.abandon_output(self.fail(error)),
                (outcome, _) => outcome?,
            }
            Ok(())
        };
        let both = async { try_join(receive, transmit).await.map(drop) };
        let abort = async {
            state.aborting.wait_async().or(state.shared.aborting.wait_async()).await;
            Err(aborted())
        };
        if let Err(error) = abort.or(both).or(self.linger(taken)).await {
            self.fail(error);
        }
        self.has_finished = true;
    }

    /// Waits for a close, and then until it has stopped making progress.
    async fn linger(&self, taken: impl Fn() -> u64) -> io::Result<()> {
        let (state, linger) = (&self.state, self.state.shared.settings.linger);
        state.closing.wait_async().or(state.shared.stopping.wait_async()).await;
        // A server that is dropped aborts and then stops, and both may come within this poll.
        if state.shared.aborting.try_wait() {
            return Err(aborted());
        }
        state.close();
        state.sent.stalled_for(linger, taken).await;
        match state.outbound.used() {
            0 => Ok(()),
            bytes => {
                Err(timed_out(format!("{bytes} bytes were unsent after a linger of {linger:?}")))
            }
        }
    }

    fn count_in_report(&self) {
        let shared = &self.state.shared;
        if !shared.stopping.try_wait() {
            return;
        }
        let mut report = shared.report.lock();
        if !self.has_finished || shared.aborting.try_wait() {
            report.cancelled += 1;
        } else if self.state.is_truncated.load(Relaxed) {
            report.truncated += 1;
        } else {
            report.finished += 1;
        }
    }

    fn fail(&self, error: io::Error) -> Failure {
        self.failure.get_or_init(|| error.into()).clone()
    }

    fn outcome(&self) -> Result<(), Failure> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.has_finished {
            self.fail(aborted());
        }
        if let Err(failure) = self.outcome() {
            self.state.abandon_output(failure);
        }
        self.count_in_report();
        self.state.shared.sessions.fetch_sub(1, Relaxed);
        self.state.end_input(self.outcome());
    }
}

/// Closes the session once `idle` has found nothing from the peer for `limit`. It never ends, so
/// that what it is raced with can go on to do its part of the close.
pub(super) async fn expire<T>(state: &State, idle: impl Future<Output = ()>, limit: Duration) -> T {
    idle.await;
    if !state.closing.try_wait() {
        let cause = format!("nothing has arrived for {limit:?}, the idle_timeout");
        state.end_input(Err(timed_out(cause).into()));
        state.close();
    }
    std::future::pending().await
}

fn timed_out(cause: String) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, cause)
}
