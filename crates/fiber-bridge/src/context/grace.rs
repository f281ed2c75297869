//! The time that writes are given after a cancellation or a deadline, so that cleanup can finish.
//!
//! Each cause of interruption has a [`Grace`] of its own: a job's cancellation, and each timeout.
//! It begins with the first write after the cause, and is bounded both in time and in operations,
//! so that neither a peer that has stalled nor a loop of writes keeps the job alive.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a grace lasts.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// How much longer calls run if they need not wait, so that a peer which has used the grace up does
/// not cost a file its flush.
const OVERTIME: Duration = Duration::from_millis(100);
/// How many operations it allows.
const OPERATIONS: u16 = 400;

/// Stands for something that is written to, so that a grace can be denied to it.
///
/// A descriptor's number would not do, since cleanup may close it and get the same for a new file.
#[derive(Debug, Default)]
pub struct WriteTarget(
    /// Zero until a write to it is interrupted.
    AtomicU64,
);

impl WriteTarget {
    fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let _has_one = self.0.compare_exchange(0, NEXT.fetch_add(1, Relaxed), Relaxed, Relaxed);
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Grace {
    ends_at: Cell<Option<Instant>>,
    spent: Cell<u16>,
    /// The id of the target whose write was the interrupted wait, or zero.
    denied: Cell<u64>,
    /// Whether an operation is under way in it, which its cause must not interrupt.
    pub(super) is_in_use: Cell<bool>,
}

impl Grace {
    /// Spends one operation, and says until when it may wait.
    pub(super) fn admit(&self, target: Option<&WriteTarget>, now: Instant) -> Option<Instant> {
        if target.is_some_and(|target| target.id() == self.denied.get()) {
            return None;
        }
        let ends_at = self.ends_at.get().unwrap_or(now + GRACE);
        self.ends_at.set(Some(ends_at));
        self.spent.set(self.spent.get().saturating_add(1));
        (now < ends_at + OVERTIME && self.spent.get() <= OPERATIONS).then_some(ends_at)
    }

    pub(super) fn exhaust(&self) {
        self.spent.set(OPERATIONS);
    }

    /// Has later writes to `target` fail at once. They would only wait for the same peer again.
    pub(super) fn deny(&self, target: Option<&WriteTarget>) {
        target.inspect(|target| self.denied.set(target.id()));
    }
}
