//! What a runtime imposes on every job that it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::JobId;
use super::ambient::Tokio;
use crate::stack::StackError;

/// What a runtime imposes on every job that it runs.
pub(crate) struct Terms {
    /// Cancels every job at once, including those that no list holds.
    stopping: AtomicBool,
    pub(super) max_fibers: Option<usize>,
    /// Fibers that have started, and tasks that are in `block_on`. Kept only if there is a limit.
    seats_taken: AtomicUsize,
    pub(super) witness: Option<Arc<Witness>>,
    /// For the jobs that were not spawned from a tokio runtime.
    pub(crate) tokio: Tokio,
    /// Whether fibers start with their [flag](super::interpose) on.
    pub(crate) interposed: bool,
}

/// The terms of a job that no worker runs.
pub(super) static NO_TERMS: Terms = Terms::new(None);

impl Terms {
    pub(crate) const fn new(max_fibers: Option<usize>) -> Terms {
        let (stopping, seats_taken) = (AtomicBool::new(false), AtomicUsize::new(0));
        Terms {
            stopping,
            max_fibers,
            seats_taken,
            witness: None,
            interposed: false,
            tokio: Tokio::NONE,
        }
    }

    /// Keeps a record of panics until they are joined.
    pub(crate) fn witness_panics(&mut self) {
        self.witness = Some(Arc::default());
    }

    /// Describes each panic that nobody has joined.
    pub(crate) fn unjoined_panics(&self) -> Vec<String> {
        let panics = |witness: &Witness| witness.0.lock().values().cloned().collect();
        self.witness.as_deref().map(panics).unwrap_or_default()
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub(super) fn take_seat(&self, max: usize) -> Result<(), StackError> {
        let take = |taken| (taken < max).then_some(taken + 1);
        let taken = self.seats_taken.fetch_update(Relaxed, Relaxed, take);
        taken.map(drop).map_err(|_| StackError::MaxFibers(max))
    }

    pub(super) fn release_seat(&self) {
        self.seats_taken.fetch_sub(1, Relaxed);
    }
}

/// Panics that have not been joined yet.
#[derive(Default)]
pub(super) struct Witness(Mutex<BTreeMap<JobId, String>>);

impl Witness {
    pub(super) fn record(&self, job: JobId, description: String) {
        self.0.lock().insert(job, description);
    }

    pub(super) fn dismiss(&self, job: JobId) {
        self.0.lock().remove(&job);
    }
}
