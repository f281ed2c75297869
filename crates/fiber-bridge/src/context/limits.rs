//! What a runtime imposes on every job that it runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::carrier::CarrierError;
use crate::integrations::tokio::Tokio;
use crate::job::Unjoined;
use crate::sys::Process;

pub(crate) struct Limits {
    /// Cancels every job at once, including those that no list holds.
    stopping: AtomicBool,
    /// In a child of this one, the job that forked is all that is left of the runtime.
    pub(crate) process: Process,
    pub(super) max_fibers: Option<usize>,
    /// Fibers that have started, and tasks that are in `block_on`. Kept only if there is a limit.
    permits_taken: AtomicUsize,
    /// The jobs that had started when the shutdown interrupted them.
    pub(crate) cut_short: AtomicUsize,
    pub(crate) unjoined: Option<Arc<Unjoined>>,
    /// For the jobs that were not spawned from a tokio runtime.
    pub(crate) tokio: Option<Tokio>,
    /// Whether fibers start with their [flag](super::interpose) on.
    pub(crate) interposed: bool,
}

/// The limits of a job that no runtime runs.
pub(super) static NO_LIMITS: Limits = Limits::new(None);

impl Limits {
    pub(crate) const fn new(max_fibers: Option<usize>) -> Limits {
        Limits {
            stopping: AtomicBool::new(false),
            process: Process::ANY,
            max_fibers,
            permits_taken: AtomicUsize::new(0),
            cut_short: AtomicUsize::new(0),
            unjoined: None,
            tokio: None,
            interposed: false,
        }
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub(super) fn take_permit(&self, max: usize) -> Result<(), CarrierError> {
        let take = |taken| (taken < max).then_some(taken + 1);
        let taken = self.permits_taken.fetch_update(Relaxed, Relaxed, take);
        taken.map(drop).map_err(|_| CarrierError::MaxFibers(max))
    }

    pub(super) fn release_permit(&self) {
        self.permits_taken.fetch_sub(1, Relaxed);
    }
}
