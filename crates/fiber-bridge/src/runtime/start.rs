//! Checks a runtime's settings, and starts it.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use super::builder::{Builder, MAX_WORKERS};
use super::handle::{Handle, Parts};
use super::{Runtime, blocking, watchdog};
use crate::carrier::{Carriers, Pool, Spec};
use crate::context::Limits;
use crate::diagnostics::Reporter;
use crate::job::Unjoined;
use crate::scheduler::{Config, Scheduler};
use crate::sys::Process;
use crate::sys::thread::CpuSet;

/// More would be a mistake that fills the memory before it fails.
const MAX_PREWARM: usize = 1_000_000;

impl Runtime {
    /// Starts a runtime with a worker for each core.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// assert_eq!(runtime.block_on(async { 7 }), 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the process is out of threads or descriptors.
    pub fn new() -> io::Result<Runtime> {
        Builder::new().build()
    }

    /// Returns the settings for a runtime, at their defaults.
    ///
    /// [`Builder`] has an example.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

impl Builder {
    /// Starts the runtime.
    ///
    /// ```
    /// let error = fiber_bridge::Runtime::builder().workers(0).build().unwrap_err();
    /// assert_eq!(error.to_string(), "workers is 0; it must be 1 to 4096");
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is out of range. Otherwise if the process is out
    /// of threads or descriptors.
    pub fn build(self) -> io::Result<Runtime> {
        let config = self.config()?;
        let carriers = self.carriers.resolve()?;
        let mut spec = Spec::new(carriers);
        spec = self.stack_size.map_or(Ok(spec), |bytes| spec.with_size(bytes))?;
        if !self.guard_required {
            // SAFETY: the caller of `allow_unguarded_stacks` has vouched for it.
            spec = unsafe { spec.with_optional_guard() };
        }
        let mut limits = Limits::new(self.max_fibers);
        limits.process = Process::current();
        limits.interposed = self.interposed;
        limits.tokio = self.tokio;
        limits.propagators = self.propagators;
        limits.unjoined = Some(Arc::new(Unjoined::new(self.keeps_panics)));
        let blocking = blocking::Pool::new(self.max_blocking_threads, self.blocking_keep_alive);
        let parts = Box::new(Parts { carriers, blocking, entered: Default::default() });
        let explain = |what: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot start a runtime's {what}: {error}"))
        };
        let scheduler = Scheduler::new(config, limits, Pool::new(spec), parts);
        let handle = Handle { scheduler: scheduler.map_err(|error| explain("reactor", error))? };
        watchdog::start(&handle, Reporter::new(self.stall_threshold, self.on_stall))
            .map_err(|error| explain("watchdog thread", error))?;
        // From here on, an error drops the runtime, which stops the threads that did start.
        let runtime = Runtime { handle };
        for index in usize::from(self.use_caller)..runtime.handle.workers() {
            runtime
                .handle
                .scheduler
                .fill(index)
                .map_err(|error| explain("worker thread", error))?;
        }
        if self.prewarm > 0 {
            prewarm(&runtime.handle.scheduler, self.prewarm).map_err(|error| {
                io::Error::new(error.kind(), format!("prewarm is {}, but {error}", self.prewarm))
            })?;
        }
        Ok(runtime)
    }

    fn config(&self) -> io::Result<Config> {
        let most = self.cpus.as_ref().map_or(MAX_WORKERS, BTreeSet::len).max(1);
        let cores = || thread::available_parallelism().map_or(1, usize::from).min(most);
        let cpus = self.cpus.as_ref().map(CpuSet::of).transpose();
        let cpus = cpus.map_err(|error| {
            io::Error::new(error.kind(), format!("cpus cannot be set: {error}"))
        })?;
        let workers = self.workers.or(self.start_paused.then_some(1)).unwrap_or_else(cores);
        let complaint = if !(1..=MAX_WORKERS).contains(&workers) {
            format!("workers is {workers}; it must be 1 to {MAX_WORKERS}")
        } else if self.cpus.as_ref().is_some_and(BTreeSet::is_empty) {
            "cpus must have at least one".into()
        } else if let Some(Err(cpu)) = cpus {
            format!("cpus has {cpu}, which this process cannot use")
        } else if self.prewarm > self.max_fibers.unwrap_or(MAX_PREWARM).min(MAX_PREWARM) {
            format!("prewarm is {}; it must be at most max_fibers and {MAX_PREWARM}", self.prewarm)
        } else if self.max_fibers == Some(0) {
            "max_fibers must be at least 1".into()
        } else if self.max_blocking_threads == 0 {
            "max_blocking_threads must be at least 1".into()
        } else if self.stall_threshold.is_zero() {
            "stall_threshold must be more than zero".into()
        } else if self.carriers == Carriers::SharedThreadLocals && self.tokio.is_some() {
            "tokio cannot be set with share_thread_locals, where jobs have no tokio runtime".into()
        } else if self.carriers == Carriers::SharedThreadLocals && !self.propagators.is_empty() {
            "propagate cannot be set with share_thread_locals, where jobs have no context".into()
        } else if self.name.contains('\0') {
            "name must not contain a NUL character".into()
        } else {
            return Ok(Config {
                name: self.name.clone(),
                workers,
                use_caller: self.use_caller,
                start_paused: self.start_paused,
                cpus: cpus.and_then(Result::ok),
                thread_hooks: self.thread_hooks.clone(),
            });
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, complaint))
    }
}

/// Makes carriers on one of the runtime's threads, whose settings those that are threads inherit.
fn prewarm(scheduler: &Arc<Scheduler>, count: usize) -> io::Result<()> {
    let ((sender, made), own) = (mpsc::channel(), scheduler.clone());
    scheduler.start_thread("prewarm", move || {
        own.config.thread_hooks.around(|| _ = sender.send(own.carriers.prewarm(count)));
    })?;
    Ok(made.recv().map_err(io::Error::other)??)
}
