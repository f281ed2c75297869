//! A runtime's settings.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(doc)]
use super::Runtime;
use crate::carrier::Carriers;
use crate::diagnostics::{OnStall, Stall};
use crate::integrations::tokio::Tokio;
use crate::integrations::{Propagate, Propagator};
use crate::scheduler::ThreadHooks;

pub(super) const MAX_WORKERS: usize = 4096;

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
    pub(super) name: String,
    pub(super) workers: Option<usize>,
    pub(super) use_caller: bool,
    pub(super) cpus: Option<BTreeSet<usize>>,
    pub(super) thread_hooks: ThreadHooks,
    pub(super) prewarm: usize,
    pub(super) carriers: Carriers,
    pub(super) stack_size: Option<usize>,
    pub(super) guard_required: bool,
    pub(super) max_fibers: Option<usize>,
    pub(super) max_blocking_threads: usize,
    pub(super) blocking_keep_alive: Duration,
    pub(super) start_paused: bool,
    pub(super) stall_threshold: Duration,
    pub(super) on_stall: Option<OnStall>,
    pub(super) keeps_panics: bool,
    pub(super) tokio: Option<Tokio>,
    pub(super) propagators: Vec<Arc<dyn Propagator>>,
    pub(super) interposed: bool,
}

impl Builder {
    /// Returns the default settings.
    ///
    /// ```
    /// let runtime = fiber_bridge::runtime::Builder::new().build()?;
    /// assert_eq!(runtime.handle().name(), "fiber");
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
            propagators: Vec::new(),
            interposed: false,
        }
    }

    /// Names the runtime in reports. Its threads are `NAME-0`, `NAME-1`, `NAME-pool` and
    /// `NAME-watchdog`. The default is `fiber`.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().name("api").build()?;
    /// assert_eq!(runtime.handle().dump().runtime, "api");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn name(self, name: impl Into<String>) -> Self {
        Builder { name: name.into(), ..self }
    }

    /// Sets the number of workers. The default is one for each core that the process may use,
    /// within its cgroup's quota and [`cpus`](Self::cpus).
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().workers(3).build()?;
    /// assert_eq!(runtime.handle().metrics().workers.len(), 3);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn workers(self, count: usize) -> Self {
        Builder { workers: Some(count), ..self }
    }

    /// Makes worker 0 whichever thread is inside [`Runtime::block_on`], and not a thread of its own.
    ///
    /// With one worker, jobs then run only during `block_on`, `drain` and `shutdown`.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().workers(1).use_caller(true).build()?;
    /// let fiber = runtime.spawn_fiber(|| 7);
    /// assert!(!fiber.is_finished());
    /// assert_eq!(runtime.block_on(fiber)?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    ///
    /// ```
    /// let (stopped, has_stopped) = std::sync::mpsc::channel();
    /// let builder = fiber_bridge::Runtime::builder().workers(1);
    /// drop(builder.on_thread_stop(move || _ = stopped.send(())).build()?);
    /// has_stopped.recv().unwrap();
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().stack_size(16 << 20).build()?;
    /// let fiber = runtime.spawn_fiber(|| std::hint::black_box(&[0_u8; 3 << 20]).len());
    /// assert_eq!(fiber.join()?, 3 << 20);
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    /// ```
    /// // SAFETY: the one job makes no deep calls.
    /// let runtime = unsafe { fiber_bridge::Runtime::builder().allow_unguarded_stacks() }.build()?;
    /// assert_eq!(runtime.spawn_fiber(|| 7).join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    ///
    /// ```
    /// use fiber_bridge::{Runtime, fiber};
    ///
    /// let runtime = Runtime::builder().max_fibers(1).build()?;
    /// let second = runtime.spawn_fiber(|| fiber::spawn(|| ()).join()).join()?;
    /// assert!(second.unwrap_err().is_refused());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn max_fibers(self, count: usize) -> Self {
        Builder { max_fibers: Some(count), ..self }
    }

    /// Limits the threads of the blocking pool. Further jobs queue. The default is 512.
    ///
    /// The pool passes the limit if all its jobs are waiting, and may be waiting for those that queue.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::builder().max_blocking_threads(1).build()?;
    /// let jobs = [(); 2].map(|()| runtime.spawn_blocking(|| std::thread::current().id()));
    /// let [first, second] = jobs.map(|job| job.join().unwrap());
    /// assert_eq!(first, second);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn max_blocking_threads(self, count: usize) -> Self {
        Builder { max_blocking_threads: count, ..self }
    }

    /// Sets how long an idle thread of the blocking pool stays. The default is 10 seconds.
    ///
    /// ```
    /// let hour = std::time::Duration::from_secs(3600);
    /// let runtime = fiber_bridge::Runtime::builder().blocking_keep_alive(hour).build()?;
    /// runtime.spawn_blocking(|| ()).join()?;
    /// assert_eq!(runtime.handle().metrics().blocking_threads, 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn blocking_keep_alive(self, time: Duration) -> Self {
        Builder { blocking_keep_alive: time, ..self }
    }

    /// Gives the runtime a clock that stands still while any job can run, and jumps to the next
    /// timer when all are waiting. [`time::now`](crate::time::now) reads it. It is meant for tests.
    ///
    /// Such a runtime has one worker unless told otherwise. With more, or with plain threads that
    /// are not inside its `block_on`, the clock may jump while data is on its way to a job.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{Runtime, fiber, time};
    ///
    /// let runtime = Runtime::builder().start_paused(true).build()?;
    /// let sleeper = runtime.spawn_fiber(|| {
    ///     let start = time::now();
    ///     fiber::sleep(Duration::from_secs(3600));
    ///     time::now() - start
    /// });
    /// assert_eq!(sleeper.join()?.as_secs(), 3600);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn start_paused(self, paused: bool) -> Self {
        Builder { start_paused: paused, ..self }
    }

    /// Sets how long a job may hold its thread before that is reported. The default is a second,
    /// and [`Duration::MAX`] turns the reports off.
    ///
    /// ```
    /// let builder = fiber_bridge::Runtime::builder().stall_threshold(std::time::Duration::ZERO);
    /// assert_eq!(builder.build().unwrap_err().to_string(), "stall_threshold must be more than zero");
    /// ```
    pub fn stall_threshold(self, time: Duration) -> Self {
        Builder { stall_threshold: time, ..self }
    }

    /// Sends each [`Stall`] to `report`, and not to the log or standard error.
    ///
    /// It is called on a thread of its own.
    ///
    /// [`Stall`] has an example.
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

    /// Has each job start in a context of its spawner's: see [`Propagate`]. Each call adds one, which
    /// is entered inside those before it.
    pub fn propagate(mut self, propagator: impl Propagate) -> Self {
        self.propagators.push(Arc::new(propagator));
        self
    }

    #[cfg(feature = "macros")]
    pub(crate) fn chosen_stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    /// Keeps a record of panics that nobody has joined.
    pub(crate) fn keep_panics(self) -> Self {
        Builder { keeps_panics: true, ..self }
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
