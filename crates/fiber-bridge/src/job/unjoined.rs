//! Failures that nobody has been told of.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::JobId;
use crate::sys::lock::Mutex;
use crate::warn::warn;

/// A runtime's record of jobs that failed, and whose handles have not been joined.
#[derive(Default)]
pub(crate) struct Unjoined {
    /// It is kept only for tests. Elsewhere the panic hook has said enough.
    panics: Option<Mutex<BTreeMap<JobId, String>>>,
    lost: AtomicU64,
}

impl Unjoined {
    pub(crate) fn new(keeps_panics: bool) -> Unjoined {
        Unjoined { panics: keeps_panics.then(Mutex::default), ..Unjoined::default() }
    }

    /// Describes each panic that nobody has joined.
    pub(crate) fn panics(&self) -> Vec<String> {
        self.panics.iter().flat_map(|panics| panics.lock().clone().into_values()).collect()
    }

    /// How many detached jobs never started.
    pub(crate) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    pub(super) fn note_panic(&self, job: JobId, describe: impl FnOnce() -> String) {
        self.panics.as_ref().map(|panics| panics.lock().insert(job, describe()));
    }

    pub(super) fn note_joined(&self, job: JobId) {
        self.panics.as_ref().map(|panics| panics.lock().remove(&job));
    }

    /// Counts a job that never started, and logs the first, the tenth, the hundredth and so on.
    pub(super) fn note_lost(&self, why: impl Display) {
        let count = self.lost.fetch_add(1, Relaxed) + 1;
        if count == 10_u64.pow(count.ilog10()) {
            warn(format_args!(
                "{why}. It never ran, and nobody has joined it ({count} such so far)"
            ));
        }
    }
}
