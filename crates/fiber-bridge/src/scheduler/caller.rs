//! A thread of the user's that plays a worker while its own future waits.
//!
//! That *root future* is a task which is bound to [`CALLERS_WORKER`], but is polled on the thread's
//! own stack and in its own identity. When it waits, the thread runs other jobs until the root comes
//! out of the queue. If another thread has the role by then, that one passes the root back.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::activity::Count;
use super::shared::Scheduler;
use super::worker::Worker;
use crate::carrier;
use crate::context::{self, WaitMode, run};
use crate::integrations::tokio::{self, Tokio};
use crate::job::{Job, JobKind, Options, Output, Plan, Runnable};
use crate::sys::cpu::FloatModes;
use crate::sys::critical;

/// The worker that a `use_caller` runtime has no thread of its own for.
pub(crate) const CALLERS_WORKER: usize = 0;

impl Scheduler {
    /// Whether a thread of the runtime's should play this worker.
    pub(crate) fn needs_thread_for(&self, index: usize) -> bool {
        let is_callers = self.config.use_caller && index == CALLERS_WORKER;
        !self.is_terminated() && (!is_callers || self.callers.load(SeqCst) > 0)
    }

    /// Makes sure that the callers' worker is played for as long as the result is kept. If no
    /// caller does that, the watchdog finds it a thread.
    pub(crate) fn keep_callers_worker(&self) -> impl Sized {
        self.callers.fetch_add(1, SeqCst);
        self.alarm.ring_if_asleep();
        scopeguard::guard(self, |scheduler| {
            if scheduler.callers.fetch_sub(1, SeqCst) == 1 {
                scheduler.workers[CALLERS_WORKER].wake();
            }
        })
    }

    /// Runs a future on this thread, and other jobs whenever it waits. It hands the future back if
    /// this thread is somebody's worker or carrier already.
    #[track_caller]
    pub(crate) fn run_as_caller<F: Future>(
        self: &Arc<Self>,
        future: F,
    ) -> Result<Output<F::Output>, F> {
        if carrier::is_on_carrier()
            || context::with_link(|link| link.is_some())
            || self.is_inherited()
        {
            return Err(future);
        }
        // Once and not for each poll, since the root may hold a guard of its own across an `.await`.
        let _tokio =
            self.limits.tokio.as_ref().filter(|_| Tokio::current().is_none()).map(Tokio::enter);
        let root = Some(Default::default());
        let options = Options {
            worker: Some(CALLERS_WORKER),
            root,
            uncancellable: true,
            ..Options::default()
        };
        // SAFETY: only this thread polls a root, and it has finished and is joined before this returns.
        let (job, handle) =
            unsafe { context::create_unchecked(future, Plan::new(JobKind::Task).with(options)) };
        let root = Some(job.id());
        let body = |worker: &Worker| {
            worker.claim_role();
            let _kept = self.keep_callers_worker();
            worker.activity.bump(Count::Spawned);
            worker.begin_turn(&job);
            let run_others = |root| worker.run_until_turn_of(root);
            // SAFETY: this is the root's thread, and it never has a carrier to suspend.
            let poll =
                |root| unsafe { run::poll(root, &self.limits, WaitMode::Caller(&run_others)) };
            let mut pending = poll(job);
            while let Some(root) = pending {
                pending = poll(run_others(root));
            }
            worker.end_turn(None);
        };
        // SAFETY: it is on no carrier, as has been checked.
        tokio::unconstrained_if(true, || unsafe {
            Worker::enter(self, CALLERS_WORKER, root, body)
        });
        Ok(handle.join())
    }

    /// Passes a root future whose turn it is to its own thread.
    pub(super) fn return_root(&self, root: Runnable) {
        self.roots_in_transit.fetch_add(1, SeqCst);
        let root = Job::clone(&root);
        root.root().expect("it is a root").unpark();
    }
}

impl Worker {
    fn claim_role(&self) {
        if !self.has_role() {
            self.remote().role.claim().into_iter().for_each(|term| self.take_role(term));
        }
    }

    fn run_until_turn_of(&self, root: Runnable) -> Runnable {
        let job = Job::clone(&root);
        let _modes = scopeguard::guard(FloatModes::reset(), |modes| modes.restore());
        critical::section(|| {
            self.end_turn(Some(root));
            self.claim_role();
        });
        // SAFETY: a root is polled on its thread's own stack.
        if let Some(root) = unsafe { self.link.enter(|| self.run(&|| false)) } {
            self.begin_turn(&root);
            return root;
        }
        self.carriers.flush();
        job.root().expect("it is a root").park();
        // SAFETY: `return_root` has given the runner up.
        let root = unsafe { Runnable::from_raw(job.as_raw()) };
        self.begin_turn(&root);
        self.scheduler.roots_in_transit.fetch_sub(1, SeqCst);
        root
    }
}
