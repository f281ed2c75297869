//! An `Activity` notes when something last happened, for timeouts that start again each time.

use std::future::pending;
use std::time::{Duration, Instant};

use fiber_bridge::time;
use parking_lot::Mutex;

/// How many times in one limit a peer's progress is looked at.
const LOOKS: u32 = 8;

/// A sleep to race against I/O. The job goes on counting as one that waits for that, in dumps and in
/// its worker's queue, where sleepers pass the line.
pub(crate) async fn time_limit(duration: Duration) {
    let _elapsed = time::timeout(duration, pending::<()>()).await;
}

/// When something last happened.
#[derive(Debug, Default)]
pub(crate) struct Activity(Mutex<Option<Instant>>);

impl Activity {
    pub(crate) fn note(&self) {
        *self.0.lock() = Some(time::now());
    }

    /// Ends once it has waited through `limit` with nothing noted.
    pub(crate) async fn quiet_for(&self, limit: Duration) {
        self.wait(limit, limit, || 0).await;
    }

    /// [`quiet_for`](Self::quiet_for), where each change of `gauge` from zero on is noted too.
    ///
    /// A full socket takes no write until a third of its buffer, which may be megabytes, has gone.
    /// Until then only the kernel's counters show that a slow peer is reading.
    pub(crate) async fn stalled_for(&self, limit: Duration, gauge: impl Fn() -> u64) {
        self.wait(limit, (limit / LOOKS).max(Duration::from_millis(1)), gauge).await;
    }

    async fn wait(&self, limit: Duration, step: Duration, gauge: impl Fn() -> u64) {
        let (start, mut left, mut reading) = (time::now(), limit, 0);
        while !left.is_zero() {
            time_limit(left.min(step)).await;
            let last_reading = std::mem::replace(&mut reading, gauge());
            if reading != last_reading {
                self.note();
            }
            let since = self.0.lock().map_or(start, |last| last.max(start));
            left = limit.saturating_sub(time::now() - since);
        }
    }
}
