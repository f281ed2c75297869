//! A reference to a runtime.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io};

use futures::task::{FutureObj, Spawn, SpawnError};
use slab::Slab;

use super::blocking::{self, Rejected};
use crate::carrier::{Carriers, Spec};
use crate::context::{self, JoinHandle, WaitMode, run};
use crate::integrations::tokio::Tokio;
use crate::job::{Call, Job, JobKind, Plan, Runnable, boxed_if_large};
use crate::scheduler::{Owner, Scheduler, ThreadPermit};
use crate::sys::lock::Mutex;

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
    pub(super) scheduler: Arc<Scheduler>,
}

/// What a runtime has beside its scheduler.
pub(super) struct Parts {
    pub(super) carriers: Carriers,
    pub(super) blocking: blocking::Pool,
    /// Threads that have entered the runtime, which a paused clock waits for.
    pub(super) entered: Mutex<Slab<Job>>,
}

impl Owner for Parts {
    fn job_count(&self) -> usize {
        self.blocking.job_count()
    }

    fn jobs(&self) -> Vec<(Job, bool)> {
        self.blocking.jobs()
    }

    fn thread_count(&self) -> usize {
        self.blocking.threads()
    }

    fn threads_wait(&self) -> bool {
        self.entered.lock().iter().all(|(_, job)| job.is_parked()) && self.blocking.all_waiting()
    }

    fn terminate(&self) {
        self.blocking.close();
    }
}

impl std::panic::UnwindSafe for Handle {}
impl std::panic::RefUnwindSafe for Handle {}

impl Handle {
    /// The runtime's name.
    ///
    /// ```
    /// assert_eq!(fiber_bridge::Handle::current().name(), "fiber");
    /// ```
    pub fn name(&self) -> &str {
        &self.scheduler.config.name
    }

    /// How many workers the runtime has.
    ///
    /// ```
    /// assert!(fiber_bridge::Handle::current().workers() >= 1);
    /// ```
    pub fn workers(&self) -> usize {
        self.scheduler.workers.len()
    }

    /// What the runtime's jobs keep while they wait.
    ///
    /// [`Carriers`] has an example.
    pub fn carriers(&self) -> Carriers {
        self.parts().carriers
    }

    /// Starts an async task.
    ///
    /// ```
    /// assert_eq!(fiber_bridge::Handle::current().spawn(async { 7 }).join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        boxed_if_large!(future: F => self.spawn_planned(future, Plan::new(JobKind::Task)))
    }

    /// Starts a fiber.
    ///
    /// ```
    /// assert_eq!(fiber_bridge::Handle::current().spawn_fiber(|| 7).join()?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn_fiber<T, F>(&self, closure: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_planned(Call::new(closure), Plan::new(JobKind::Fiber))
    }

    /// Starts a closure on the blocking pool.
    ///
    /// ```
    /// let root = fiber_bridge::Handle::current().spawn_blocking(|| std::fs::metadata("/"));
    /// assert!(root.join()??.is_dir());
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    ///
    /// ```
    /// use fiber_bridge::{Handle, Runtime};
    ///
    /// let runtime = Runtime::builder().workers(3).build()?;
    /// assert_eq!(runtime.handle().block_on(async { Handle::current().workers() }), 3);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        self.enter(|| context::block_on(future))
    }

    /// Calls `body` with this as the current runtime, for its spawns, timers and sockets.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// runtime.handle().enter(|| fiber_bridge::fiber::spawn(|| ())).join()?;
    /// assert_eq!(runtime.handle().metrics().spawned, 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn enter<T>(&self, body: impl FnOnce() -> T) -> T {
        // It holds a paused clock still whenever this thread is not waiting.
        let _entered =
            (self.scheduler.clock.is_paused() && !context::on_fiber_stack()).then(|| {
                let entered = &self.parts().entered;
                let key = entered.lock().insert(context::current_job());
                scopeguard::guard(key, |key| drop(entered.lock().remove(key)))
            });
        let tokio = self.scheduler.limits.tokio.as_ref();
        let may_enter = |_: &&Tokio| Tokio::current().is_none() && !context::shares_thread_locals();
        let _tokio = tokio.filter(may_enter).map(Tokio::enter);
        context::with_runtime(self, body)
    }

    pub(super) fn parts(&self) -> &Parts {
        (&*self.scheduler.owner as &dyn Any).downcast_ref().expect("a runtime owns its scheduler")
    }

    /// `None` if this runtime cannot take a virtual thread.
    pub(crate) fn admit_thread(&self) -> Option<ThreadPermit> {
        ThreadPermit::take(&self.scheduler)
    }

    /// The carrier that this runtime's jobs get.
    pub(crate) fn usual_carrier(&self) -> Spec {
        self.scheduler.carriers.usual()
    }

    /// Describes the panics that nobody has joined, if the runtime keeps a record of them.
    pub(crate) fn unjoined_panics(&self) -> Vec<String> {
        self.scheduler.limits.unjoined.iter().flat_map(|unjoined| unjoined.panics()).collect()
    }

    /// Starts a job. If it is bound to a worker, that must be in range.
    #[inline(always)]
    pub(crate) fn spawn_planned<F>(&self, future: F, plan: Plan) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (job, handle) = context::create(future, plan);
        self.submit(job);
        handle
    }

    /// Queues a new job, which must be `Send`.
    pub(crate) fn submit(&self, mut job: Runnable) {
        match self.propagate(&mut job) {
            Ok(()) => self.scheduler.submit(job),
            // SAFETY: the job is new, and `Send`.
            Err(error) => unsafe { run::reject(job, Some(&self.scheduler.limits), Some(error)) },
        }
    }

    /// Gives a new job the contexts that this runtime propagates.
    #[inline]
    fn propagate(&self, job: &mut Runnable) -> io::Result<()> {
        match &self.scheduler.limits.propagators[..] {
            [] => Ok(()),
            propagators => context::propagate(job, propagators),
        }
    }

    pub(crate) fn spawn_blocking_planned<T, F>(&self, closure: F, plan: Plan) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (job, handle) = context::create(Call::new(closure), plan);
        if let Err(Rejected(job, limit)) = self.submit_blocking(job) {
            // SAFETY: the job is new, and `Send`.
            unsafe { run::reject(job, Some(&self.scheduler.limits), limit) };
        }
        handle
    }

    /// Queues a new job for the blocking pool. It must be a closure, and `Send`.
    pub(crate) fn submit_blocking(&self, mut job: Runnable) -> Result<(), Rejected> {
        if let Err(error) = self.propagate(&mut job) {
            return Err(Rejected(job, Some(error)));
        }
        if self.scheduler.is_inherited() {
            return Err(Rejected(job, Some(Scheduler::inherited())));
        }
        if self.parts().blocking.submit(job, || self.start_pool_thread())? {
            self.scheduler.alarm.ring_if_asleep();
        }
        Ok(())
    }

    pub(super) fn start_pool_thread(&self) -> io::Result<()> {
        let handle = self.clone();
        self.scheduler.start_thread("pool", move || {
            let (scheduler, pool) = (&handle.scheduler, &handle.parts().blocking);
            let run = |job| {
                // SAFETY: the job is a new closure that is `Send`, so one poll anywhere ends it.
                let poll = || unsafe { run::poll(job, &scheduler.limits, WaitMode::Thread) };
                let _finished = context::with_runtime(&handle, poll);
            };
            scheduler
                .config
                .thread_hooks
                .around(|| pool.serve(run, || scheduler.terminate_if_done()));
        })
    }
}

impl Spawn for Handle {
    fn spawn_obj(&self, future: FutureObj<'static, ()>) -> Result<(), SpawnError> {
        self.status()?;
        self.spawn(future);
        Ok(())
    }

    fn status(&self) -> Result<(), SpawnError> {
        if self.scheduler.limits.is_stopping() { Err(SpawnError::shutdown()) } else { Ok(()) }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.name()).finish()
    }
}
