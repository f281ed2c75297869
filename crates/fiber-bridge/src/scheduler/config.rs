//! The settings that a scheduler goes by.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use crate::sys::cpu::FloatModes;
use crate::sys::thread::CpuSet;

pub(crate) struct Config {
    pub(crate) name: String,
    pub(crate) workers: usize,
    pub(crate) use_caller: bool,
    pub(crate) start_paused: bool,
    /// The processors that its threads are kept on.
    pub(crate) cpus: Option<CpuSet>,
    pub(crate) thread_hooks: ThreadHooks,
}

type ThreadHook = Arc<dyn Fn() + Send + Sync>;

/// What the user wants called on each thread that runs jobs.
#[derive(Clone, Default)]
pub(crate) struct ThreadHooks {
    pub(crate) on_start: Option<ThreadHook>,
    pub(crate) on_stop: Option<ThreadHook>,
}

impl ThreadHooks {
    /// Calls `body` between the two.
    pub(crate) fn around(&self, body: impl FnOnce()) {
        let call = |hook: &ThreadHook| {
            // The panic hook has reported it, and jobs are counting on this thread.
            mem::forget(panic::catch_unwind(AssertUnwindSafe(&**hook)));
        };
        self.on_start.iter().for_each(call);
        FloatModes::reset();
        body();
        self.on_stop.iter().for_each(call);
    }
}
