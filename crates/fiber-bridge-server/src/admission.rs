//! Letting connections in: no more than a limit, and without spinning when accepts fail.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::sync::{OwnedSemaphorePermit, Semaphore};
use fiber_bridge::time;

use crate::Incident;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// One connection's place under the limit.
pub(crate) type Slot = OwnedSemaphorePermit;

#[derive(Debug)]
pub(crate) struct Admission(Arc<Semaphore>);

impl Admission {
    pub(crate) fn new(limit: usize) -> Admission {
        // More than a process can have descriptors, and within what a semaphore counts.
        Admission(Arc::new(Semaphore::new(limit.min(i32::MAX as usize))))
    }

    pub(crate) fn try_slot(&self) -> Option<Slot> {
        self.0.clone().try_acquire_owned()
    }

    /// Waits for a slot, and then for a connection. Meanwhile clients wait in the kernel's backlog.
    pub(crate) async fn admit<T, F: Future<Output = io::Result<T>>>(
        &self,
        accept: impl Fn() -> F,
        report: impl Fn(Incident),
    ) -> (T, Slot) {
        let slot = self.0.clone().acquire_owned_async().await;
        let mut pause = Duration::ZERO;
        loop {
            match accept().await {
                Ok(connection) => return (connection, slot),
                // That client has gone, which says nothing about the next.
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) if pause.is_zero() => report(Incident::Accept(error)),
                Err(_) => {}
            }
            pause = (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            time::sleep(pause).await;
        }
    }
}
