//! What a thread has to itself while it plays a worker, and how it keeps account of its jobs' turns.

use std::cell::Cell;
use std::hint::cold_path;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::activity::{Activity, Count};
use super::idle::Need;
use super::pace::Pace;
use super::peers::Peers;
use super::role::Term;
use super::shared::{Remote, Scheduler};
use super::tuning::INJECTED_BATCH;
use crate::carrier::Cache;
use crate::context::{self, Place, WorkerLink};
use crate::job::{JobId, Priority, Runnable, WaitReason};
use crate::sys::Process;

/// Calls `f` with the worker that this code runs on, if there is one. `f` must not wait.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
    context::with_link(|link| f(in_this_process(link)))
}

/// The worker of a link, unless this is a child that has been forked from it.
#[inline(always)]
pub(crate) fn in_this_process(link: Option<&WorkerLink>) -> Option<&Worker> {
    link.map(of_link).filter(|worker| !worker.process.is_ancestor())
}

/// Has the kernel thread exit once the running job has ended.
///
/// If it still plays a worker, it sleeps until the watchdog has replaced it. A thread that it started
/// itself would inherit whatever the job has changed.
pub(crate) fn spend_thread() {
    with(|worker| worker.map(|worker| worker.is_spent.set(true)));
    while with(|worker| worker.is_some_and(Worker::has_role)) {
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
}

/// [`with`] between two jobs, where a forked child never gets.
#[inline(always)]
pub(super) fn between_jobs<R>(place: &Place, f: impl FnOnce(&Worker) -> R) -> R {
    place.with_link(
        #[inline(always)]
        |link| f(of_link(link.expect("jobs are polled by workers"))),
    )
}

#[inline(always)]
fn of_link(link: &WorkerLink) -> &Worker {
    // SAFETY: only `Worker::enter` makes links, each for a worker that outlasts it.
    unsafe { &*link.worker.get().cast() }
}

/// One thread's stay as a worker. It lasts beyond the thread's term, while a job holds the thread.
pub(crate) struct Worker {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) index: usize,
    process: Process,
    remote: NonNull<Remote>,
    pub(super) term: Cell<Term>,
    pub(super) activity: Arc<Activity>,
    pub(super) link: WorkerLink,
    pub(super) carriers: Cache,
    /// The root future of the thread's own `block_on`, if it is a caller.
    pub(super) root: Option<JobId>,
    /// The job that has just had a turn and is ready for another, while the worker looks around.
    pub(super) again: Cell<Option<Runnable>>,
    /// Whether the running job has spawned any that it may adopt.
    has_children: Cell<bool>,
    pub(super) pace: Pace,
    pub(super) peers: Peers,
    /// Whether spinning for a job is likely to pay.
    pub(super) is_eager: Cell<bool>,
    /// Whether a virtual thread has made the kernel thread its own, so that it has to exit.
    pub(super) is_spent: Cell<bool>,
}

impl Worker {
    /// Calls `body` as a worker that has no role yet.
    ///
    /// # Safety
    ///
    /// The caller must not be on a carrier.
    pub(super) unsafe fn enter(
        scheduler: &Arc<Scheduler>,
        index: usize,
        root: Option<JobId>,
        body: impl FnOnce(&Worker),
    ) {
        let (key, activity) = scheduler.activities.enter(index);
        // A job that forks still refers to it, and glibc reuses this stack in the child.
        let worker = Box::new(Worker {
            peers: Peers::new(index, scheduler.workers.len(), activity.serial as usize),
            scheduler: scheduler.clone(),
            index,
            process: scheduler.limits.process,
            remote: NonNull::from(&scheduler.workers[index]),
            term: Cell::default(),
            link: WorkerLink::new(activity.carrier_thread.clone()),
            activity,
            carriers: Cache::new(scheduler.carriers.clone()),
            root,
            again: Cell::new(None),
            has_children: Cell::new(false),
            pace: Pace::new(&scheduler.clock),
            is_eager: Cell::new(false),
            is_spent: Cell::new(false),
        });
        worker.link.worker.set(ptr::from_ref(&*worker).cast());
        // SAFETY: passed on to the caller.
        unsafe { worker.link.enter(|| body(&worker)) };
        worker.carriers.flush();
        worker.vacate();
        scheduler.activities.leave(key);
        scheduler.terminate_if_done();
        if scheduler.is_terminated() {
            scheduler.alarm.ring();
        }
    }

    /// Begins a term that has been given to this thread.
    pub(super) fn take_role(&self, term: Term) {
        self.term.set(term);
        let mut holder = self.remote().holder.lock();
        if self.has_role() {
            *holder = Some((term, self.activity.clone()));
        }
        drop(holder);
        // Whatever the last holder queues from now on, it sees that it has to wake this one for.
        self.remote().queue.synchronize();
        self.scheduler.alarm.ring_if_asleep();
    }

    /// Leaves the role, if this thread still has it, and its queue to the other workers.
    pub(super) fn vacate(&self) {
        if self.has_role() {
            self.remote().role.vacate(self.term.get());
            if self.remote().queue.stealable() > 0 {
                self.scheduler.call_idle(Need::Backlog);
            }
            self.scheduler.alarm.ring_if_asleep();
        }
    }

    /// Passes the role to a spare thread, for a job that is about to block this one.
    pub(crate) fn hand_over(&self) {
        // Only the watchdog keeps a paused clock going for a job that is held.
        if self.has_role() && !self.scheduler.clock.is_paused() {
            let _watchdog_tries_again = self.scheduler.hand_over(self.index, self.term.get());
        }
    }

    #[inline]
    pub(super) fn has_role(&self) -> bool {
        self.remote().role.is_held_in(self.term.get())
    }

    #[inline]
    pub(crate) fn remote(&self) -> &Remote {
        // SAFETY: it lies in the scheduler, which this worker keeps alive.
        unsafe { self.remote.as_ref() }
    }

    #[inline]
    pub(super) fn begin_turn(&self, job: &Runnable) {
        self.activity.begin(job);
        self.pace.count_turn();
        self.has_children.set(false);
    }

    /// Ends the turn of a job that is pending, or has finished.
    pub(super) fn end_turn(&self, pending: Option<Runnable>) {
        self.hold_over(self.put_away(pending));
    }

    /// The first half of [`end_turn`](Self::end_turn): parks the job, or hands it back if it is ready
    /// for another turn.
    #[inline(always)]
    pub(super) fn put_away(&self, pending: Option<Runnable>) -> Option<Runnable> {
        let Some(mut job) = pending else {
            self.activity.end();
            self.activity.bump(Count::Finished);
            return None;
        };
        if self.has_children.get() {
            cold_path();
            if job.waits_for(WaitReason::Join) && self.has_role() {
                self.remote().queue.adopt();
            }
        }
        if job.take_exhausted() {
            // That was a long turn, and the next may be another.
            self.pace.end_stride();
        }
        self.remote().registry.register(&mut job, &self.scheduler.limits);
        job.park(self.pace.stamp())
    }

    /// The second half: keeps a job that has been handed back until the next is picked.
    #[cold]
    pub(super) fn hold_over(&self, again: Option<Runnable>) {
        match again {
            Some(job) if self.has_role() => self.again.set(Some(job)),
            Some(job) => self.leave_to_successor(job),
            None => {}
        }
        // Only now, or a paused clock could find the job neither running nor queued.
        self.activity.end();
    }

    /// Queues a job that this thread would have run again, if it had not lost its role.
    #[cold]
    #[inline(never)]
    pub(super) fn leave_to_successor(&self, job: Runnable) {
        self.enqueue(job);
    }

    /// Queues a job of this runtime that is ready.
    #[inline(always)]
    pub(super) fn enqueue(&self, job: Runnable) {
        if job.worker().is_some_and(|index| index != self.index) {
            return self.scheduler.send(job);
        }
        self.announce(self.remote().queue.push(job));
    }

    /// Follows a push, which has brought the `first` job that a thief could take or not.
    #[inline(always)]
    pub(super) fn announce(&self, first: bool) {
        if first {
            self.scheduler.call_idle(Need::Backlog);
        }
        self.tell_successor();
    }

    /// Follows each push: either the role's next holder sees the job, or this sees that there is one.
    #[inline]
    pub(super) fn tell_successor(&self) {
        if !self.has_role() {
            cold_path();
            self.remote().wake();
        }
    }

    /// Queues a new job.
    #[inline(always)]
    pub(crate) fn spawn(&self, job: Runnable) {
        self.activity.bump(Count::Spawned);
        if job.options.is_some() || !self.has_role() {
            return self.spawn_unusual(job);
        }
        self.spawn_child(job);
    }

    #[inline(always)]
    fn spawn_child(&self, job: Runnable) {
        self.has_children.set(true);
        self.announce(self.remote().queue.push_child(job));
    }

    #[cold]
    #[inline(never)]
    fn spawn_unusual(&self, mut job: Runnable) {
        // Those that a report would otherwise miss, or fail to name.
        if job.worker().is_some() || job.name().is_some() || job.thread().is_some() {
            self.remote().registry.register(&mut job, &self.scheduler.limits);
        }
        // Without the role, its children would be taken for those of the successor's job.
        if job.worker().is_some() || job.priority() != Priority::Normal || !self.has_role() {
            return self.enqueue(job);
        }
        self.spawn_child(job);
    }

    #[inline]
    pub(super) fn has_injected(&self) -> bool {
        !self.scheduler.injector.1.is_empty()
    }

    /// Queues its share of the injected jobs, and says whether it saw any. The caller may have a ready job
    /// `in_hand`, which is in no queue.
    #[cold]
    #[inline(never)]
    pub(super) fn take_injected(&self, in_hand: bool) -> bool {
        if !self.has_injected() {
            return false;
        }
        let (injector, queue) = (&self.scheduler.injector.1, &self.remote().queue);
        let share = injector.len().div_ceil(self.scheduler.workers.len()).min(INJECTED_BATCH);
        injector.try_iter().take(share).for_each(|job| _ = queue.push(job));
        self.tell_successor();
        // A lone job is about to run here, and not worth waking a thief for.
        if queue.len() + usize::from(in_hand) > 1 {
            self.scheduler.call_idle(Need::Backlog);
        }
        true
    }
}
