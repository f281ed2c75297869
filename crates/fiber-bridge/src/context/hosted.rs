//! A job that no runtime runs: whoever holds it gives it its turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::{io, mem};

use futures::task::AtomicWaker;

use super::limits::NO_LIMITS;
use super::run;
use super::switch::{self, Switch};
use super::{JoinHandle, WaitMode, note};
use crate::carrier::{Carriers, Pool, Spec};
use crate::job::{Call, Home, Job, JobKind, Output, Plan, Runnable};
use crate::sys::Process;
use crate::sys::cpu::FloatModes;
use crate::sys::lock::Mutex;
use crate::warn::warn;

static LEAKED: AtomicUsize = AtomicUsize::new(0);

/// How many such jobs have been leaked in this process.
pub(crate) fn leaked_stacks() -> usize {
    LEAKED.load(Relaxed)
}

/// The carriers of such jobs. A forked child has none of its parent's threads, and so starts anew.
fn pool() -> io::Result<Arc<Pool>> {
    static POOL: Mutex<Option<(Process, Arc<Pool>)>> = Mutex::new(None);
    if let Some((_, pool)) = POOL.lock().as_ref().filter(|(process, _)| !process.is_ancestor()) {
        return Ok(pool.clone());
    }
    let (spec, mut known) = (Spec::new(Carriers::Identities.resolve()?), POOL.lock());
    mem::forget(known.take_if(|(process, _)| process.is_ancestor()));
    Ok(known.get_or_insert_with(|| (Process::current(), Pool::new(spec))).1.clone())
}

/// A closure with a carrier of its own. Dropping it before it has ended leaks it.
pub(crate) struct Hosted<T> {
    /// `None` once it has ended.
    job: Option<Runnable>,
    handle: JoinHandle<T>,
    waker: Arc<AtomicWaker>,
    stack_size: Option<usize>,
}

impl<T: Send + 'static> Hosted<T> {
    #[track_caller]
    pub(crate) fn new(
        closure: impl FnOnce() -> T + Send + 'static,
        stack_size: Option<usize>,
    ) -> Self {
        let (mut job, handle) = super::create(Call::new(closure), Plan::new(JobKind::Fiber));
        let waker = Arc::new(AtomicWaker::new());
        job.set_home(Home::Resumer(waker.clone()));
        Hosted { job: Some(job), handle, waker, stack_size }
    }
}

impl<T> Hosted<T> {
    pub(crate) fn job(&self) -> &Job {
        self.handle.job()
    }

    /// Runs the job until it waits or ends, unless it is waiting already.
    pub(crate) fn resume(&mut self) -> Poll<Output<T>> {
        if let Some(job) = self.job.take_if(|job| !job.is_parked()) {
            let modes = FloatModes::reset();
            self.job = self.advance(job);
            modes.restore();
        }
        match self.job {
            Some(_) => Poll::Pending,
            None => Poll::Ready(self.handle.0.join()),
        }
    }

    fn advance(&self, job: Runnable) -> Option<Runnable> {
        let switch = if job.is_suspended() { switch::resume(job) } else { self.start(job)? };
        match switch {
            Switch::Suspended(job) => {
                job.park_for_resumer();
                Some(job)
            }
            Switch::Returned(carrier, _) => {
                pool().expect("the carrier came from it").put([carrier]);
                None
            }
        }
    }

    fn start(&self, job: Runnable) -> Option<Switch> {
        let take = || {
            let pool = pool()?;
            let spec =
                self.stack_size.map_or(Ok(pool.usual()), |size| pool.usual().with_size(size))?;
            Ok(pool.take(spec)?)
        };
        // SAFETY: the job is new and `Send`, and one poll ends a closure.
        unsafe {
            match (!job.state.is_cancelled()).then(take).transpose() {
                Ok(Some(carrier)) => {
                    let body = |running| run::poll(job, &NO_LIMITS, WaitMode::Carrier(running));
                    return Some(switch::start(carrier, body));
                }
                Ok(None) => run::reject(job, None, None),
                Err(limit) => run::reject(job, None, Some(limit)),
            }
        }
        None
    }

    /// [`turn`](Self::turn), with a wake-up for when the job wants its next one.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Output<T>> {
        self.waker.register(cx.waker());
        let poll = self.resume();
        if poll.is_pending() {
            note(self.job().reason());
            if !self.job().is_parked() {
                cx.waker().wake_by_ref();
            }
        }
        poll
    }

    /// Gives up on a job that cannot be ended.
    pub(crate) fn leak(self, why: &str) {
        LEAKED.fetch_add(1, Relaxed);
        warn(format_args!("{} is leaked with its stack: {why}", self.job().label()));
    }
}
