//! Building a runtime, spawning onto it, looking into it and shutting it down.
//!
//! Most programs need only [`Runtime`] and [`Handle`], or neither: outside any runtime, a default
//! one starts on first use. A [`Builder`] has the settings. A [`Dump`], the [`Metrics`] and a [`Stall`]
//! say what the jobs are doing, and a [`ShutdownReport`] what became of them.

// A runtime is a scheduler, a `blocking` pool and a `watchdog`, which `start` puts together. A
// `handle` shares them, `current` finds the one that the running code belongs to, and `shutdown`
// ends them.

mod blocking;
mod builder;
pub(crate) mod current;
mod handle;
mod inspect;
mod shutdown;
mod start;
mod trim;
mod watch;
mod watchdog;

use std::fmt;
use std::time::Duration;

pub use builder::Builder;
pub use handle::Handle;
pub use shutdown::ShutdownReport;

pub use crate::carrier::Carriers;
pub use crate::diagnostics::{Dump, Group, Metrics, StackFrame, Stall, WorkerMetrics};
pub use crate::integrations::Propagate;
pub use crate::job::{JobId, JobInfo, JobKind, JobState, WaitReason};

use crate::context::JoinHandle;
use crate::job::boxed_if_large;

/// Worker threads that run fibers and async tasks. A process may have several runtimes.
///
/// Dropping it is a [`shutdown`](Self::shutdown) that waits for up to 1.25 seconds, and logs it unless
/// it was clean.
///
/// ```
/// use fiber_bridge::Runtime;
///
/// let runtime = Runtime::builder().workers(2).build()?;
/// let fiber = runtime.spawn_fiber(|| 6);
/// let product = runtime.block_on(async { fiber.await.unwrap() * 7 });
/// assert_eq!(product, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Runtime {
    handle: Handle,
}

impl Runtime {
    /// Returns a handle, which can be cloned and sent to other threads.
    ///
    /// [`Handle`] has an example.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Starts an async task.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// assert_eq!(runtime.spawn(async { 7 }).join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        boxed_if_large!(future: F => self.handle.spawn(future))
    }

    /// Starts a fiber.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// assert_eq!(runtime.spawn_fiber(|| 7).join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn_fiber<T, F>(&self, closure: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.handle.spawn_fiber(closure)
    }

    /// Starts a closure on the blocking pool.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// assert!(runtime.spawn_blocking(|| std::fs::metadata("/")).join()??.is_dir());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn_blocking<T, F>(&self, closure: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.handle.spawn_blocking(closure)
    }

    /// Waits for a future, with this as the current runtime.
    ///
    /// With [`use_caller`](Builder::use_caller), the future is a task on the calling thread, which
    /// is worker 0 whenever the future waits. Jobs that have not ended when the call returns go on
    /// on the other workers, or wait for the next call or the shutdown.
    ///
    /// ```
    /// use fiber_bridge::{Runtime, task};
    ///
    /// let runtime = Runtime::new()?;
    /// assert_eq!(runtime.block_on(async { task::spawn(async { 7 }).await })?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the future does.
    #[track_caller]
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        let scheduler = &self.handle.scheduler;
        if !scheduler.config.use_caller {
            return self.handle.block_on(future);
        }
        match scheduler.run_as_caller(future.into_future()) {
            Ok(output) => output.unwrap_or_else(|error| error.resume()),
            Err(future) => {
                let _kept = scheduler.keep_callers_worker();
                self.handle.block_on(future)
            }
        }
    }

    /// Cancels every job, waits up to `limit` for them to end, and lists those that have not.
    ///
    /// Jobs that are spawned from now on are cancelled at once. If any remain, the workers stay to
    /// run them, and exit when the last has ended.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{Runtime, fiber};
    ///
    /// let runtime = Runtime::new()?;
    /// let sleeper = runtime.spawn_fiber(|| fiber::sleep(Duration::MAX));
    /// assert!(runtime.shutdown(Duration::from_secs(10)).remaining.is_empty());
    /// assert!(sleeper.join().unwrap_err().is_cancelled());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn shutdown(self, limit: Duration) -> ShutdownReport {
        shutdown::stop(&self.handle, limit)
    }

    /// Lets jobs run, and spawn, for up to `limit` until none is left, and then shuts down.
    ///
    /// Jobs that outlast `limit` are cancelled, counted in the report, and given up to 1.25
    /// seconds more to unwind.
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::{Runtime, fiber};
    ///
    /// let runtime = Runtime::new()?;
    /// let save = runtime.spawn_fiber(|| fiber::sleep(Duration::from_millis(5)));
    /// assert!(runtime.drain(Duration::from_secs(60)).is_clean());
    /// assert!(save.join().is_ok());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn drain(self, limit: Duration) -> ShutdownReport {
        self.handle.drain(limit)
    }

    /// The future of [`drain`](Self::drain): see [`Handle::drain_async`]. Dropping it drops the runtime.
    pub async fn drain_async(self, limit: Duration) -> ShutdownReport {
        self.handle.drain_async(limit).await
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if !self.handle.scheduler.limits.is_stopping() {
            let report = shutdown::stop(&self.handle, shutdown::UNWINDING);
            if !report.is_clean() {
                crate::warn::warn(format_args!(
                    "runtime {:?} was dropped: {report}",
                    self.handle.name()
                ));
            }
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.handle.name()).finish()
    }
}
