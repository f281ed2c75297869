//! Fibers with a name, a stack size or a place.

use std::io;

use crate::context::{Call, JobKind, JoinHandle, Options, Plan};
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
    migratable: bool,
}

impl Builder {
    /// Returns the default settings.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Names the fiber in errors, stall reports and dumps.
    pub fn name(self, name: impl Into<String>) -> Self {
        Builder { name: Some(name.into()), ..self }
    }

    /// Gives the fiber a stack of its own size in bytes, from 16 KiB to 1 GiB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Builder { stack_size: Some(bytes), ..self }
    }

    /// Runs the fiber on the worker with this index, and no other.
    pub fn worker(self, index: usize) -> Self {
        Builder { worker: Some(index), ..self }
    }

    /// Lets other workers steal the fiber even after it has started, so that it may come back from
    /// any wait on another thread. A fiber with a [`worker`](Self::worker) still stays there.
    ///
    /// # Safety
    ///
    /// Across every wait, in all the code that the fiber runs:
    ///
    /// - Each live value must be `Send`. That rules out an `Rc` with clones elsewhere, a std
    ///   `MutexGuard`, and the futures of [`run`](super::run) and [`host`](super::host).
    /// - No address of a thread-local may be kept, `errno` included. The compiler keeps one freely
    ///   within a function and whatever it inlines, so a thread-local that is used on both sides of
    ///   a wait must be reached through an `#[inline(never)]` function.
    ///
    /// [`fiber_local!`](crate::fiber_local) values move with the fiber, and are safe to use.
    pub unsafe fn migratable(self) -> Self {
        Builder { migratable: true, ..self }
    }

    /// Starts the fiber on the current runtime.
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
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is out of range.
    #[track_caller]
    pub fn spawn_on<T, F>(self, runtime: &Handle, closure: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (plan, worker) = self.plan(runtime)?;
        Ok(runtime.spawn_planned(Call::new(closure), plan, worker))
    }

    #[track_caller]
    pub(super) fn plan(self, runtime: &Handle) -> io::Result<(Plan, Option<usize>)> {
        if let Some(index) = self.worker.filter(|&index| index >= runtime.workers()) {
            let last = runtime.workers() - 1;
            let message = format!("worker is {index}; this runtime has workers 0 to {last}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let stack = self.stack_size.map(|bytes| runtime.stack().with_size(bytes)).transpose()?;
        let options = Options {
            name: self.name.map(Into::into),
            stack: stack.filter(|&stack| stack != runtime.stack()),
            migratable: self.migratable,
            uncancellable: false,
        };
        Ok((Plan::new(JobKind::Fiber).with(options), self.worker))
    }
}
