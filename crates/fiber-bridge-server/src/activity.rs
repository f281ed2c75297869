//! Timeouts that start again whenever something happens.

use std::time::{Duration, Instant};

use fiber_bridge::time;
use parking_lot::Mutex;

/// When something last happened.
#[derive(Debug, Default)]
pub(crate) struct Activity(Mutex<Option<Instant>>);

impl Activity {
    pub(crate) fn note(&self) {
        *self.0.lock() = Some(time::now());
    }

    /// Ends once it has waited through `limit` with nothing noted.
    pub(crate) async fn quiet_for(&self, limit: Duration) {
        let mut left = limit;
        while !left.is_zero() {
            time::sleep(left).await;
            let quiet = self.0.lock().map_or(limit, |last| time::now() - last);
            left = limit.saturating_sub(quiet);
        }
    }
}
