//! Keeps a runtime's workers going for a virtual thread, which outlives a shutdown as a thread does.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::shared::Scheduler;

/// Lets one virtual thread be submitted, even if the runtime begins to stop meanwhile.
pub(crate) struct ThreadPermit(Arc<Scheduler>);

impl ThreadPermit {
    /// `None` if the runtime is stopping, or would not run a thread whenever that is ready.
    pub(crate) fn take(scheduler: &Arc<Scheduler>) -> Option<ThreadPermit> {
        if scheduler.config.use_caller || scheduler.clock.is_paused() {
            return None;
        }
        // Counted first: either the workers see the thread and stay, or this sees them stopping.
        scheduler.virtual_threads.fetch_add(1, SeqCst);
        Some(ThreadPermit(scheduler.clone())).filter(|_| !scheduler.limits.is_stopping())
    }

    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.0
    }
}

impl Drop for ThreadPermit {
    fn drop(&mut self) {
        self.0.virtual_threads.fetch_sub(1, SeqCst);
        self.0.terminate_if_done();
    }
}
