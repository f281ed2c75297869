//! A reference to a runtime.

use std::fmt;
use std::sync::Arc;

use futures::task::{FutureObj, Spawn, SpawnError};

use super::current;
use super::shared::Shared;
use crate::context::{self, Call, JobKind, JoinHandle, Plan};

/// Spawns onto a runtime from any thread. It does not keep the runtime running: after a shutdown,
/// what it spawns is cancelled at once.
///
/// ```
/// use fiber_bridge::Runtime;
///
/// let runtime = Runtime::new()?;
/// let handle = runtime.handle().clone();
/// let thread = std::thread::spawn(move || handle.spawn_fiber(|| 7).join().unwrap());
/// assert_eq!(thread.join().unwrap(), 7);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
}

impl std::panic::UnwindSafe for Handle {}
impl std::panic::RefUnwindSafe for Handle {}

impl Handle {
    /// The runtime that this code runs in, or else the default one, which is started if need be.
    ///
    /// # Panics
    ///
    /// If the default runtime has to be started, and the process is out of threads or descriptors.
    #[track_caller]
    pub fn current() -> Handle {
        current::current().expect("the default runtime could not be started")
    }

    /// The runtime that this code runs in: on a worker or the blocking pool, or inside `block_on`
    /// or [`enter`](Self::enter). The default runtime does not count.
    pub fn try_current() -> Option<Handle> {
        current::try_current()
    }

    /// The runtime's name.
    pub fn name(&self) -> &str {
        &self.shared.config.name
    }

    /// How many workers the runtime has.
    pub fn workers(&self) -> usize {
        self.shared.workers.len()
    }

    /// Starts an async task.
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.spawn_planned(future, Plan::new(JobKind::Task), None)
    }

    /// Starts a fiber.
    #[track_caller]
    pub fn spawn_fiber<T, F>(&self, closure: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_planned(Call::new(closure), Plan::new(JobKind::Fiber), None)
    }

    /// Starts a closure on the blocking pool.
    #[track_caller]
    pub fn spawn_blocking<T, F>(&self, closure: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_blocking_planned(closure, Plan::new(JobKind::Blocking))
    }

    /// Waits for a future as [`fiber::block_on`](crate::fiber::block_on) does, with this as the
    /// current runtime. The calling thread never becomes a worker.
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        self.enter(|| context::block_on(future))
    }

    /// Calls `body` with this as the current runtime, for its spawns, timers and sockets.
    pub fn enter<T>(&self, body: impl FnOnce() -> T) -> T {
        let _guest = (self.shared.clock.is_paused() && !context::on_fiber_stack())
            .then(|| Guest::new(&self.shared));
        // A guard must not be suspended with a stack.
        self.shared
            .terms
            .tokio
            .enter_if(!context::on_fiber_stack(), || context::with_runtime(self, body))
    }

    /// Describes the panics that nobody has joined, if the runtime keeps a record of them.
    pub(crate) fn unjoined_panics(&self) -> Vec<String> {
        self.shared.terms.unjoined_panics()
    }
}

/// Holds a paused clock still whenever this thread is not waiting.
struct Guest<'a>(&'a Shared, usize);

impl<'a> Guest<'a> {
    fn new(shared: &'a Shared) -> Self {
        let job = context::current_job();
        Guest(shared, shared.guests.lock().insert(job))
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        self.0.guests.lock().remove(self.1);
    }
}

impl Spawn for Handle {
    fn spawn_obj(&self, future: FutureObj<'static, ()>) -> Result<(), SpawnError> {
        self.status()?;
        self.spawn(future);
        Ok(())
    }

    fn status(&self) -> Result<(), SpawnError> {
        if self.shared.terms.is_stopping() { Err(SpawnError::shutdown()) } else { Ok(()) }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.name()).finish()
    }
}
