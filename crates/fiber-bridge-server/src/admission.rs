//! `Admission` lets in no more connections than a limit, and does not spin when accepts fail.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::sync::{OwnedSemaphorePermit, Semaphore};
use fiber_bridge::time;

use crate::{Incident, sys};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// So many connections in a row do not fail each for a reason of its own: the listener is at fault.
const IMMEDIATE_RETRIES: u32 = 64;

/// One connection's place under the limit.
pub(crate) type Permit = OwnedSemaphorePermit;

#[derive(Debug)]
pub(crate) struct Admission(Arc<Semaphore>);

impl Admission {
    pub(crate) fn new(limit: usize) -> Admission {
        // More than a process can have descriptors, and within what a semaphore counts.
        Admission(Arc::new(Semaphore::new(limit.min(i32::MAX as usize))))
    }

    pub(crate) fn try_permit(&self) -> Option<Permit> {
        self.0.clone().try_acquire_owned()
    }

    /// Waits for a permit, and then for a connection. Meanwhile clients wait in the kernel's backlog.
    pub(crate) async fn admit<T, F: Future<Output = io::Result<T>>>(
        &self,
        accept: impl Fn() -> F,
        report: impl Fn(Incident),
    ) -> (T, Permit) {
        let permit = self.0.clone().acquire_owned_async().await;
        let (mut pause, mut retries) = (Duration::ZERO, 0);
        loop {
            match accept().await {
                Ok(connection) => return (connection, permit),
                // That client has gone, which says nothing about the next.
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error)
                    if sys::is_about_one_connection(&error) && retries < IMMEDIATE_RETRIES =>
                {
                    retries += 1;
                    continue;
                }
                Err(error) if pause.is_zero() => report(Incident::Accept(error)),
                Err(_) => {}
            }
            pause = (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            time::sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use fiber_bridge::{fiber, test};

    use super::*;

    /// The incidents and the pause that come of accepts which fail with `codes`.
    fn admit_after(codes: Vec<i32>) -> (usize, Duration) {
        test::run_paused(move || {
            let (tries, incidents, start) = (Cell::new(0), Cell::new(0), time::now());
            let accept = || {
                let code = codes.get(tries.replace(tries.get() + 1));
                ready(code.map_or(Ok(()), |&code| Err(io::Error::from_raw_os_error(code))))
            };
            let report = |_| incidents.set(incidents.get() + 1);
            drop(fiber::block_on(Admission::new(1).admit(accept, report)));
            (incidents.get(), time::now() - start)
        })
    }

    #[test]
    fn one_connections_error_delays_no_other() {
        let codes = vec![libc::EPROTO, libc::ENETDOWN, libc::EHOSTUNREACH, libc::ECONNABORTED];
        assert_eq!(admit_after(codes), (0, Duration::ZERO));
    }

    #[test]
    fn an_error_that_lasts_is_reported_once_and_waited_out() {
        for codes in [vec![libc::EMFILE; 2], vec![libc::EOPNOTSUPP; 100]] {
            let (incidents, pause) = admit_after(codes);
            assert!(incidents == 1 && pause >= SHORTEST_PAUSE);
        }
    }
}
