//! Which runtime the running code belongs to.
//!
//! In order: the one that it has entered, the one whose worker it is on, and the default one.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::{Handle, Runtime};
use crate::carrier::Carriers;
use crate::context::{self, JoinHandle, NewJob, WorkerLink, run};
use crate::driver::{Reactor, ReactorId};
use crate::job::{JobKind, Plan, Runnable};
use crate::scheduler::worker;
use crate::sys::lock::RwLock;

pub(crate) use super::blocking::Rejected;

static DEFAULT: RwLock<Option<Handle>> = RwLock::new(None);

impl Runtime {
    /// Makes this the runtime that serves code outside any runtime, until it shuts down.
    ///
    /// ```
    /// use fiber_bridge::{Handle, Runtime};
    ///
    /// let runtime = Runtime::builder().name("mine").build()?;
    /// runtime.set_default();
    /// assert_eq!(Handle::current().name(), "mine");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_default(&self) {
        *DEFAULT.write() = Some(self.handle.clone());
    }
}

impl Handle {
    /// The runtime that this code runs in, or else the default one, which is started if need be.
    ///
    /// ```
    /// use fiber_bridge::{Handle, Runtime};
    ///
    /// let runtime = Runtime::builder().workers(3).build()?;
    /// assert_eq!(runtime.spawn_fiber(|| Handle::current().workers()).join()?, 3);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the default runtime has to be started, and the process is out of threads or descriptors.
    #[track_caller]
    pub fn current() -> Handle {
        current().expect("the default runtime could not be started")
    }

    /// The runtime that this code runs in: on a worker or the blocking pool, or inside `block_on`
    /// or [`enter`](Self::enter). The default runtime does not count.
    ///
    /// ```
    /// use fiber_bridge::{Handle, fiber};
    ///
    /// assert!(Handle::try_current().is_none());
    /// assert!(fiber::spawn(Handle::try_current).join()?.is_some());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn try_current() -> Option<Handle> {
        try_current()
    }
}

fn running(default: &Option<Handle>) -> Option<Handle> {
    default.clone().filter(|handle| !handle.scheduler.limits.is_stopping() && is_usable(handle))
}

fn is_usable(handle: &Handle) -> bool {
    !handle.scheduler.is_inherited()
}

/// The default runtime, which is started if there is none.
fn default() -> io::Result<Handle> {
    if let Some(handle) = running(&DEFAULT.read()) {
        return Ok(handle);
    }
    let mut default = DEFAULT.write();
    if let Some(handle) = running(&default) {
        return Ok(handle);
    }
    // One that a forked child has inherited is best left as it is.
    std::mem::forget(default.take().filter(|handle| !is_usable(handle)));
    // It serves the process to its end.
    let runtime = std::mem::ManuallyDrop::new(Runtime::new()?);
    Ok(default.insert(runtime.handle().clone()).clone())
}

/// The default runtime, unless it would have to be started with kernel threads as its carriers.
pub(crate) fn default_with_identities() -> Option<Handle> {
    let has_identities =
        || Carriers::Identities.resolve().is_ok_and(|it| it == Carriers::Identities);
    let started = running(&DEFAULT.read());
    started.or_else(|| has_identities().then(default)?.ok())
}

/// Whether the worker's runtime is that of the running job. A virtual thread outlives its own.
#[inline]
fn is_home(worker: &&worker::Worker) -> bool {
    !worker.scheduler.limits.is_stopping()
        || context::running_kind() != Some(JobKind::VirtualThread)
}

/// The runtime that this code has entered, or is on a worker of.
fn try_current() -> Option<Handle> {
    let on_worker = || {
        worker::with(|worker| {
            worker.filter(is_home).map(|worker| Handle { scheduler: worker.scheduler.clone() })
        })
    };
    context::find_runtime().filter(is_usable).or_else(on_worker)
}

pub(crate) fn current() -> io::Result<Handle> {
    try_current().map_or_else(default, Ok)
}

/// Calls `f` with the worker that this code runs on, if that belongs to the current runtime.
#[inline]
fn with_own_worker<R>(f: impl FnOnce(Option<&worker::Worker>) -> R) -> R {
    context::with_runtime_and_link(|entered, link| f(own_worker(entered, link)))
}

#[inline(always)]
fn own_worker<'a>(
    entered: Option<&dyn Any>,
    link: Option<&'a WorkerLink>,
) -> Option<&'a worker::Worker> {
    let is_own = |worker: &&worker::Worker| entered.is_none_or(|it| is_of(it, worker));
    worker::in_this_process(link).filter(is_own).filter(is_home)
}

#[cold]
#[inline(never)]
fn is_of(entered: &dyn Any, worker: &worker::Worker) -> bool {
    let handle = entered.downcast_ref::<Handle>();
    handle.is_none_or(|handle| Arc::ptr_eq(&handle.scheduler, &worker.scheduler))
}

/// The reactor that a new timer or descriptor should go to.
pub(crate) fn reactor() -> io::Result<Arc<Reactor>> {
    if let Some(reactor) = with_own_worker(|worker| Some(worker?.remote().reactor.clone())) {
        return Ok(reactor);
    }
    let current = try_current().filter(|handle| !handle.scheduler.is_terminated());
    Ok(current.map_or_else(default, Ok)?.scheduler.worker_for_this_thread().reactor.clone())
}

/// Which one [`reactor`] gives, if this is a worker of the current runtime.
#[inline]
pub(crate) fn own_reactor() -> Option<ReactorId> {
    with_own_worker(|worker| Some(worker?.remote().reactor.id()))
}

/// The time by the current runtime's clock. It starts no runtime.
#[inline]
pub(crate) fn now() -> Instant {
    with_own_worker(|worker| Some(worker?.scheduler.clock.now())).unwrap_or_else(|| {
        let current = try_current().or_else(|| running(&DEFAULT.read()));
        current.map_or_else(Instant::now, |handle| handle.scheduler.clock.now())
    })
}

/// The index of the worker that this code runs on.
pub(crate) fn worker_index() -> Option<usize> {
    worker::with(|worker| worker.map(|worker| worker.index))
}

/// Whether this is a job of some runtime's blocking pool.
pub(crate) fn on_pool() -> bool {
    context::running_kind() == Some(JobKind::Blocking)
}

/// Starts a job on the current runtime.
#[inline(always)]
pub(crate) fn spawn<F>(future: F, plan: Plan) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let (job, handle) = NewJob::new(future, plan);
    launch(job);
    handle
}

#[inline]
fn launch(job: NewJob) {
    if let Some(job) = job.inherit_or(|job, entered, link| offer(job, own_worker(entered, link))) {
        submit(job);
    }
}

/// Queues a new job, which must be `Send`, on the current runtime.
#[inline(never)]
pub(crate) fn submit(job: Runnable) {
    let Some(job) = with_own_worker(|worker| offer(job, worker)) else { return };
    match current() {
        Ok(handle) => handle.submit(job),
        // SAFETY: the job is new, and `Send`.
        Err(error) => unsafe { run::reject(job, None, Some(error)) },
    }
}

/// Queues a new job on the caller's own worker, or hands it back.
#[inline(always)]
fn offer(job: Runnable, worker: Option<&worker::Worker>) -> Option<Runnable> {
    match worker {
        // A propagator may wait, which must not happen while the worker is borrowed.
        Some(worker) if worker.scheduler.limits.propagators.is_empty() => {
            worker.spawn(job);
            None
        }
        _ => Some(job),
    }
}
