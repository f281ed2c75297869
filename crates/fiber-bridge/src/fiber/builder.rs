//! The builder gives a fiber a name, a stack size, a priority, a worker or a kernel thread.

use std::io;

use crate::context::{Call, JobKind, JoinHandle, Options, Plan};
use crate::job::Priority;
use crate::runtime::{Handle, current};

/// Settings for one fiber.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let parser = fiber::Builder::new().name("parser").stack_size(8 << 20).worker(0);
/// assert_eq!(parser.spawn(fiber::current_worker)?.join()?, Some(0));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    stack_size: Option<usize>,
    worker: Option<usize>,
    priority: Priority,
    kernel_thread: bool,
}

impl Builder {
    /// Returns the default settings. [`Builder`] has an example.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Names the fiber in errors, stall reports and dumps. [`Builder`] has an example.
    pub fn name(self, name: impl Into<String>) -> Self {
        Builder { name: Some(name.into()), ..self }
    }

    /// Gives the fiber a stack of its own size in bytes, from 16 KiB to 1 GiB.
    /// [`Builder`] has an example.
    pub fn stack_size(self, bytes: usize) -> Self {
        Builder { stack_size: Some(bytes), ..self }
    }

    /// Sets its share of a busy worker. [`spawn_on`](Self::spawn_on) has an example.
    pub fn priority(self, priority: Priority) -> Self {
        Builder { priority, ..self }
    }

    /// Runs the fiber on the worker with this index, and no other. That is a role, which may pass
    /// from one kernel thread to another. [`Builder`] has an example.
    pub fn worker(self, index: usize) -> Self {
        Builder { worker: Some(index), ..self }
    }

    /// Gives the fiber a kernel thread of its own for life. It is for code that depends on more
    /// than thread-locals: a signal mask, `gettid`, affinity, a namespace or a thread's CPU clock.
    ///
    /// ```
    /// use fiber_bridge::fiber;
    ///
    /// let kernel_thread = || std::fs::read_link("/proc/thread-self").unwrap();
    /// let fiber = fiber::Builder::new().kernel_thread().spawn(move || {
    ///     let before = kernel_thread();
    ///     fiber::yield_now();
    ///     kernel_thread() == before
    /// })?;
    /// assert!(fiber.join()?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn kernel_thread(self) -> Self {
        Builder { kernel_thread: true, ..self }
    }

    /// Starts the fiber on the current runtime. [`Builder`] has an example.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is out of range. Otherwise if the default
    /// runtime is needed and cannot be started.
    #[track_caller]
    pub fn spawn<T, F>(self, closure: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_on(&current::current()?, closure)
    }

    /// Starts the fiber on the given runtime.
    ///
    /// ```
    /// use fiber_bridge::{Runtime, fiber};
    ///
    /// let runtime = Runtime::builder().workers(1).build()?;
    /// let urgent = fiber::Builder::new().priority(fiber::Priority::High);
    /// assert_eq!(urgent.spawn_on(runtime.handle(), || 7)?.join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is out of range.
    #[track_caller]
    pub fn spawn_on<T, F>(self, runtime: &Handle, closure: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Ok(runtime.spawn_planned(Call::new(closure), self.plan(runtime)?))
    }

    #[track_caller]
    pub(super) fn plan(self, runtime: &Handle) -> io::Result<Plan> {
        if let Some(index) = self.worker.filter(|&index| index >= runtime.workers()) {
            let last = runtime.workers() - 1;
            let message = format!("worker is {index}; this runtime has workers 0 to {last}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let usual = runtime.usual_carrier();
        let sized = self.stack_size.map_or(Ok(usual), |bytes| usual.with_size(bytes))?;
        let carrier = if self.kernel_thread { sized.dedicated() } else { sized };
        Ok(Plan::new(JobKind::Fiber).with(Options {
            name: self.name.map(Into::into),
            carrier: Some(carrier).filter(|&carrier| carrier != usual),
            worker: self.worker,
            priority: self.priority,
            ..Options::default()
        }))
    }
}
