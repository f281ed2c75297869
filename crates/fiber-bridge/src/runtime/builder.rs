//! A runtime's settings, and its start.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use super::shared::{Config, Shared};
use super::watchdog::{self, OnStall};
use super::{Handle, Runtime, Stall, worker};
use crate::context::Terms;
use crate::context::ambient::Tokio;
use crate::stack::Spec;

const MAX_WORKERS: usize = 4096;

/// Settings for a [`Runtime`].
///
/// ```
/// use fiber_bridge::Runtime;
///
/// let runtime = Runtime::builder().name("api").workers(4).stack_size(256 * 1024).build()?;
/// assert_eq!(runtime.handle().workers(), 4);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    name: String,
    workers: Option<usize>,
    use_caller: bool,
    stack: Spec,
    stack_size: usize,
    max_fibers: Option<usize>,
    max_blocking_threads: usize,
    blocking_keep_alive: Duration,
    start_paused: bool,
    stall_threshold: Duration,
    on_stall: Option<OnStall>,
    witness_panics: bool,
    tokio: Tokio,
    interposed: bool,
}

impl Builder {
    /// Returns the default settings.
    pub fn new() -> Builder {
        Builder {
            name: "fiber".into(),
            workers: None,
            use_caller: false,
            stack: Spec::DEFAULT,
            stack_size: Spec::DEFAULT.size(),
            max_fibers: None,
            max_blocking_threads: 512,
            blocking_keep_alive: Duration::from_secs(10),
            start_paused: false,
            stall_threshold: Duration::from_secs(1),
            on_stall: None,
            witness_panics: false,
            tokio: Tokio::NONE,
            interposed: false,
        }
    }

    /// Names the runtime in reports. Its threads are `NAME-0`, `NAME-1`, `NAME-pool` and
    /// `NAME-watchdog`. The default is `fiber`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Builder { name: name.into(), ..self }
    }

    /// Sets the number of workers. The default is one for each core that the process may use.
    pub fn workers(self, count: usize) -> Self {
        Builder { workers: Some(count), ..self }
    }

    /// Makes worker 0 whichever thread is inside [`Runtime::block_on`], and not a thread of its own.
    ///
    /// With one worker, jobs then run only during `block_on`, `drain` and `shutdown`.
    pub fn use_caller(self, use_caller: bool) -> Self {
        Builder { use_caller, ..self }
    }

    /// Sets the size in bytes of the stacks that fibers and tasks run on, from 16 KiB to 1 GiB.
    ///
    /// The default is 1 MiB. It is address space: only the pages that are touched use memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Builder { stack_size: bytes, ..self }
    }

    /// Leaves stacks unguarded on kernels older than Linux 6.13, where guards limit a process to
    /// about 31,000 of them. On newer kernels this changes nothing.
    ///
    /// # Safety
    ///
    /// No job on this runtime may overflow its stack. It would overwrite another's unnoticed.
    pub unsafe fn allow_unguarded_stacks(self) -> Self {
        // SAFETY: passed on to the caller.
        Builder { stack: unsafe { self.stack.with_optional_guard() }, ..self }
    }

    /// Starts every fiber, but no async task, with its [`interpose`](crate::interpose) flag on.
    /// Programs use `hook_all_fibers` of `fiber-bridge-hook`, which checks that the hooks work.
    ///
    /// # Safety
    ///
    /// Every fiber must keep the contract of [`interpose::enable`](crate::interpose::enable).
    pub unsafe fn interpose_in_fibers(self) -> Self {
        Builder { interposed: true, ..self }
    }

    /// Limits how many jobs may hold a stack: fibers that have started, and tasks that are inside
    /// `block_on`. By default there is no limit.
    ///
    /// A fiber beyond it ends unstarted with [`JoinError::is_refused`](crate::JoinError::is_refused),
    /// and a task beyond it panics in `block_on`.
    pub fn max_fibers(self, count: usize) -> Self {
        Builder { max_fibers: Some(count), ..self }
    }

    /// Limits the threads of the blocking pool. Further jobs queue. The default is 512.
    pub fn max_blocking_threads(self, count: usize) -> Self {
        Builder { max_blocking_threads: count, ..self }
    }

    /// Sets how long an idle thread of the blocking pool stays. The default is 10 seconds.
    pub fn blocking_keep_alive(self, time: Duration) -> Self {
        Builder { blocking_keep_alive: time, ..self }
    }

    /// Gives the runtime a clock that stands still while any job can run, and jumps to the next
    /// timer when all are waiting. [`time::now`](crate::time::now) reads it. It is meant for tests.
    ///
    /// Such a runtime has one worker unless told otherwise. With more, or with plain threads that
    /// are not inside its `block_on`, the clock may jump while data is on its way to a job.
    pub fn start_paused(self, paused: bool) -> Self {
        Builder { start_paused: paused, ..self }
    }

    /// Sets how long a job may hold its worker before that is reported. The default is a second,
    /// and [`Duration::MAX`] turns the reports off.
    pub fn stall_threshold(self, time: Duration) -> Self {
        Builder { stall_threshold: time, ..self }
    }

    /// Sends each [`Stall`] to `report`, and not to the log or standard error.
    ///
    /// It is called on the watchdog's thread, which serves the stuck worker's sockets and timers,
    /// so it should return soon.
    pub fn on_stall(self, report: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        Builder { on_stall: Some(Arc::new(report)), ..self }
    }

    /// Lets every job use a tokio runtime's timers, sockets and `tokio::spawn`. A job that is
    /// spawned from inside a tokio runtime has that one instead, with or without this.
    ///
    /// ```
    /// let tokio = tokio::runtime::Builder::new_current_thread().build()?;
    /// let runtime = fiber_bridge::Runtime::builder().tokio(tokio.handle().clone()).build()?;
    /// let task = runtime.spawn_fiber(|| tokio::spawn(async { 7 })).join()?;
    /// assert_eq!(tokio.block_on(task)?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio(self, handle: tokio::runtime::Handle) -> Self {
        Builder { tokio: handle.into(), ..self }
    }

    /// Keeps a record of panics that nobody has joined.
    pub(crate) fn witness_panics(self) -> Self {
        Builder { witness_panics: true, ..self }
    }

    /// Starts the runtime.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is out of range. Otherwise if the process is out
    /// of threads or descriptors.
    pub fn build(self) -> io::Result<Runtime> {
        let config = self.config()?;
        let mut terms = Terms::new(self.max_fibers);
        terms.interposed = self.interposed;
        terms.tokio = self.tokio;
        if self.witness_panics {
            terms.witness_panics();
        }
        let explain = |what: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot start a runtime's {what}: {error}"))
        };
        let shared = Shared::new(config, terms).map_err(|error| explain("reactor", error))?;
        watchdog::start(&shared, self.stall_threshold, self.on_stall)
            .map_err(|error| explain("watchdog thread", error))?;
        // From here on, an error drops the runtime, which stops the threads that did start.
        let runtime = Runtime { handle: Handle { shared } };
        for index in usize::from(self.use_caller)..runtime.handle.workers() {
            worker::start_thread(runtime.shared(), index)
                .map_err(|error| explain("worker thread", error))?;
        }
        Ok(runtime)
    }

    fn config(&self) -> io::Result<Config> {
        let cores = || thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let workers = self.workers.or(self.start_paused.then_some(1)).unwrap_or_else(cores);
        let complaint = if !(1..=MAX_WORKERS).contains(&workers) {
            format!("workers is {workers}; it must be 1 to {MAX_WORKERS}")
        } else if self.max_fibers == Some(0) {
            "max_fibers must be at least 1".into()
        } else if self.max_blocking_threads == 0 {
            "max_blocking_threads must be at least 1".into()
        } else if self.stall_threshold.is_zero() {
            "stall_threshold must be more than zero".into()
        } else if self.name.contains('\0') {
            "name must not contain a NUL character".into()
        } else {
            return Ok(Config {
                name: self.name.clone(),
                workers,
                use_caller: self.use_caller,
                stack: self.stack.with_size(self.stack_size)?,
                max_blocking_threads: self.max_blocking_threads,
                blocking_keep_alive: self.blocking_keep_alive,
                start_paused: self.start_paused,
            });
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, complaint))
    }
}

impl Default for Builder {
    fn default() -> Self {
        Builder::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("workers", &self.workers)
            .field("stack_size", &self.stack_size)
            .finish_non_exhaustive()
    }
}
