//! The builder gives a task a name or a priority.

use std::io;

use crate::JoinHandle;
use crate::job::{JobKind, Options, Plan, Priority, boxed_if_large};
use crate::runtime::{Handle, current};

/// Settings for one task.
///
/// ```
/// use fiber_bridge::fiber;
/// use fiber_bridge::task::{self, Priority};
///
/// let sweeper = task::Builder::new().name("sweeper").priority(Priority::Low);
/// let task = sweeper.spawn(async { fiber::current().name() == Some("sweeper") })?;
/// assert!(task.join()?);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    priority: Priority,
}

impl Builder {
    /// Returns the default settings. [`Builder`] has an example.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Names the task in errors, stall reports and dumps. [`Builder`] has an example.
    pub fn name(self, name: impl Into<String>) -> Self {
        Builder { name: Some(name.into()), ..self }
    }

    /// Sets its share of a busy worker. [`Builder`] has an example.
    pub fn priority(self, priority: Priority) -> Self {
        Builder { priority, ..self }
    }

    /// Starts the task on the current runtime. [`Builder`] has an example.
    ///
    /// # Errors
    ///
    /// If the default runtime is needed and cannot be started.
    #[track_caller]
    pub fn spawn<F>(self, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let runtime = current::current()?;
        boxed_if_large!(future: F => self.spawn_on(&runtime, future))
    }

    /// Starts the task on the given runtime.
    ///
    /// ```
    /// use fiber_bridge::{Runtime, task};
    ///
    /// let runtime = Runtime::builder().workers(1).build()?;
    /// assert_eq!(task::Builder::new().spawn_on(runtime.handle(), async { 7 })?.join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It does not fail. It returns a `Result` as [`spawn`](Self::spawn) does.
    #[track_caller]
    pub fn spawn_on<F>(self, runtime: &Handle, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (name, priority) = (self.name.map(Into::into), self.priority);
        let plan = Plan::new(JobKind::Task).with(Options { name, priority, ..Options::default() });
        Ok(boxed_if_large!(future: F => runtime.spawn_planned(future, plan)))
    }
}
