//! A runtime's settings, and its start.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, io, thread};

use super::handle::Parts;
use super::stall::{OnStall, Reporter};
use super::{Handle, Runtime, Stall, blocking, watchdog};
use crate::carrier::{Carriers, Pool, Spec};
use crate::context::Limits;
use crate::integrations::tokio::Tokio;
use crate::job::Unjoined;
use crate::scheduler::{Config, Scheduler, ThreadHooks};
use crate::sys::Process;
use crate::sys::thread::CpuSet;

const MAX_WORKERS: usize = 4096;
/// More would be a mistake that fills the memory before it fails.
const MAX_PREWARM: usize = 1_000_000;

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
    cpus: Option<BTreeSet<usize>>,
    thread_hooks: ThreadHooks,
    prewarm: usize,
    carriers: Carriers,
    stack_size: Option<usize>,
    guard_required: bool,
    max_fibers: Option<usize>,
    max_blocking_threads: usize,
    blocking_keep_alive: Duration,
    start_paused: bool,
    stall_threshold: Duration,
    on_stall: Option<OnStall>,
    keeps_panics: bool,
    tokio: Option<Tokio>,
    interposed: bool,
}

impl Builder {
    /// Returns the default settings.
    pub fn new() -> Builder {
        Builder {
            name: "fiber".into(),
            workers: None,
            use_caller: false,
            cpus: None,
            thread_hooks: ThreadHooks::default(),
            prewarm: 0,
            carriers: Carriers::Identities,
            stack_size: None,
            guard_required: true,
            max_fibers: None,
            max_blocking_threads: 512,
            blocking_keep_alive: Duration::from_secs(10),
            start_paused: false,
            stall_threshold: Duration::from_secs(1),
            on_stall: None,
            keeps_panics: false,
            tokio: None,
            interposed: false,
        }
    }

    /// Names the runtime in reports. Its threads are `NAME-0`, `NAME-1`, `NAME-pool` and
    /// `NAME-watchdog`. The default is `fiber`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Builder { name: name.into(), ..self }
    }

    /// Sets the number of workers. The default is one for each core that the process may use,
    /// within its cgroup's quota and [`cpus`](Self::cpus).
    pub fn workers(self, count: usize) -> Self {
        Builder { workers: Some(count), ..self }
    }

    /// Makes worker 0 whichever thread is inside [`Runtime::block_on`], and not a thread of its own.
    ///
    /// With one worker, jobs then run only during `block_on`, `drain` and `shutdown`.
    pub fn use_caller(self, use_caller: bool) -> Self {
        Builder { use_caller, ..self }
    }

    /// Keeps the runtime's threads on these processors, by the kernel's numbers. The thread that
    /// [`use_caller`](Self::use_caller) borrows is left as it is.
    ///
    /// ```
    /// let error = fiber_bridge::Runtime::builder().cpus([1000]).build().unwrap_err();
    /// assert_eq!(error.to_string(), "cpus has 1000, which this process cannot use");
    /// ```
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Builder { cpus: Some(cpus.into_iter().take(MAX_WORKERS).collect()), ..self }
    }

    /// Calls `hook` on each thread that plays a worker or serves the blocking pool, as it starts.
    ///
    /// It is the place for what belongs to a kernel thread: `nice`, a signal mask, a profiler. Fibers
    /// and tasks have thread-locals of their own, and do not see those that it sets. If it panics,
    /// the thread goes on.
    ///
    /// ```
    /// let (started, has_started) = std::sync::mpsc::channel();
    /// let builder = fiber_bridge::Runtime::builder().workers(1);
    /// let _runtime = builder.on_thread_start(move || _ = started.send(())).build()?;
    /// has_started.recv().unwrap();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn on_thread_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.thread_hooks.on_start = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` on each [such thread](Self::on_thread_start), before it exits.
    pub fn on_thread_stop(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.thread_hooks.on_stop = Some(Arc::new(hook));
        self
    }

    /// Has [`build`](Self::build) make this many carriers, and keeps as many while they are idle.
    /// A burst of that many jobs that wait then pays for no stacks. Each takes about 10 KB.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().prewarm(100).build()?;
    /// assert!(runtime.handle().metrics().stacks >= 100);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn prewarm(self, carriers: usize) -> Self {
        Builder { prewarm: carriers, ..self }
    }

    /// Sets the size in bytes of the stacks that fibers and tasks run on, from 16 KiB to 1 GiB.
    ///
    /// The default is what std's threads get: 2 MiB, or `RUST_MIN_STACK` if that is more. It is
    /// address space: only the pages that are touched use memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Builder { stack_size: Some(bytes), ..self }
    }

    /// Has every job that waits keep a kernel thread, and not only a stack and an identity.
    ///
    /// It is slower, and right even for code that depends on its kernel thread. Setting
    /// `FIBER_BRIDGE_KERNEL_THREADS=1` does the same for every runtime, whatever its settings.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().kernel_threads().build()?;
    /// let kernel_thread = || std::fs::read_link("/proc/thread-self").unwrap();
    /// let fiber = runtime.spawn_fiber(move || {
    ///     let before = kernel_thread();
    ///     fiber_bridge::fiber::yield_now();
    ///     kernel_thread() == before
    /// });
    /// assert!(fiber.join()?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn kernel_threads(self) -> Self {
        Builder { carriers: Carriers::KernelThreads { self_test_failure: None }, ..self }
    }

    /// Gives jobs no identities, so that they use the thread-locals of whichever thread runs them.
    /// A suspended job then takes half the memory, and a switch is faster.
    ///
    /// Jobs still move between threads, and inherit no tokio runtime or span. A wait in the middle
    /// of unwinding, or on a stack that another library has switched to, holds its thread.
    ///
    /// ```
    /// // SAFETY: the one job uses no thread-local and no OS lock.
    /// let runtime = unsafe { fiber_bridge::Runtime::builder().share_thread_locals() }.build()?;
    /// runtime.spawn_fiber(fiber_bridge::fiber::yield_now).join()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// In all the code that this runtime's jobs run:
    ///
    /// - Across a wait, a job must hold only values that are `Send`, and no OS lock.
    /// - No function may use a thread-local on both sides of a wait, even by inlining, because the
    ///   compiler may keep its address. That includes `errno`.
    pub unsafe fn share_thread_locals(self) -> Self {
        Builder { carriers: Carriers::SharedThreadLocals, ..self }
    }

    /// Leaves stacks unguarded on kernels older than Linux 6.13, where guards limit a process to
    /// about 31,000 of them. On newer kernels this changes nothing.
    ///
    /// # Safety
    ///
    /// No job on this runtime may overflow its stack. It would overwrite another's unnoticed.
    pub unsafe fn allow_unguarded_stacks(self) -> Self {
        Builder { guard_required: false, ..self }
    }

    /// Starts every fiber, but no async task, with its `interpose` flag on. Programs use
    /// `hook_all_fibers` of `fiber-bridge-hook`.
    #[doc(hidden)]
    pub fn interpose_in_fibers(self) -> Self {
        Builder { interposed: true, ..self }
    }

    /// Limits how many jobs may hold a carrier: fibers that have started, and tasks that are inside
    /// `block_on`. By default there is no limit.
    ///
    /// A fiber beyond it ends unstarted with [`JoinError::is_refused`](crate::JoinError::is_refused),
    /// and a task beyond it panics in `block_on`.
    pub fn max_fibers(self, count: usize) -> Self {
        Builder { max_fibers: Some(count), ..self }
    }

    /// Limits the threads of the blocking pool. Further jobs queue. The default is 512.
    ///
    /// The pool passes the limit if all its jobs are waiting, and may be waiting for those that queue.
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

    /// Sets how long a job may hold its thread before that is reported. The default is a second,
    /// and [`Duration::MAX`] turns the reports off.
    pub fn stall_threshold(self, time: Duration) -> Self {
        Builder { stall_threshold: time, ..self }
    }

    /// Sends each [`Stall`] to `report`, and not to the log or standard error.
    ///
    /// It is called on a thread of its own.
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
        Builder { tokio: Some(Tokio(handle)), ..self }
    }

    /// Keeps a record of panics that nobody has joined.
    pub(crate) fn keep_panics(self) -> Self {
        Builder { keeps_panics: true, ..self }
    }

    /// Starts the runtime.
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
        limits.unjoined = Some(Arc::new(Unjoined::new(self.keeps_panics)));
        let blocking = blocking::Pool::new(self.max_blocking_threads, self.blocking_keep_alive);
        let parts = Box::new(Parts { carriers, blocking, guests: Default::default() });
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
