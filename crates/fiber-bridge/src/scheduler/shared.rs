//! What the threads of a scheduler share.

use std::any::Any;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;

use super::activity::{Activities, Activity, Count};
use super::alarm::Alarm;
use super::config::Config;
use super::idle::{Idle, Need, SleepFlag};
use super::queue::{Prefetch, Queue, Queued};
use super::registry::Registry;
use super::role::{Role, Term};
use crate::carrier::Pool;
use crate::context::Limits;
use crate::driver::{Clock, Reactor};
use crate::job::{Header, Job, JobKind, Priority, Runnable, WaitReason};
use crate::sys::lock::Mutex;
use crate::sys::{Parker, critical};

/// The rest of a runtime, as far as its scheduler depends on it.
pub(crate) trait Owner: Any + Send + Sync {
    /// How many jobs it has that no worker runs. They keep the workers, which serve their timers.
    fn job_count(&self) -> usize;

    /// Those jobs, and whether each has a thread.
    fn jobs(&self) -> Vec<(Job, bool)>;

    /// How many threads it has for them.
    fn thread_count(&self) -> usize;

    /// Whether each thread of its own is waiting, so that a paused clock may jump.
    fn threads_wait(&self) -> bool;

    /// The last job has ended after a shutdown.
    fn terminate(&self);
}

pub(crate) struct Scheduler {
    pub(crate) config: Config,
    pub(crate) owner: Box<dyn Owner>,
    pub(crate) limits: CachePadded<Limits>,
    pub(crate) clock: Arc<Clock>,
    pub(crate) carriers: Arc<Pool>,
    pub(crate) workers: Box<[Remote]>,
    pub(crate) activities: Activities,
    pub(crate) alarm: Alarm,
    /// Jobs from other threads that any worker may run.
    pub(super) injector: (Sender<Runnable>, Receiver<Runnable>),
    pub(super) idle: CachePadded<Idle>,
    /// The jobs that no worker spawned, and those of them that were turned away.
    pub(super) outside: CachePadded<[AtomicU64; 2]>,
    /// How many calls need worker 0 of a `use_caller` runtime to have a thread.
    pub(super) callers: AtomicUsize,
    /// Root futures that are on their way back to their threads.
    pub(super) roots_in_transit: AtomicUsize,
    pub(super) spares: Mutex<Vec<Arc<Spare>>>,
    pub(crate) hand_overs: AtomicU64,
    /// How many have been admitted, and have not ended.
    pub(crate) virtual_threads: AtomicUsize,
    pub(crate) threads: Mutex<Vec<JoinHandle<()>>>,
    /// Set when the runtime is stopping and its last job has ended.
    terminated: AtomicBool,
}

/// What belongs to a worker's role, and so can be reached from any thread.
pub(crate) struct Remote {
    pub(super) queue: CachePadded<Queue<Runnable>>,
    pub(crate) reactor: Arc<Reactor>,
    pub(crate) registry: Arc<Registry<Scheduler>>,
    pub(crate) role: Role,
    /// The thread that has the role, once it has come up.
    pub(super) holder: Mutex<Option<(Term, Arc<Activity>)>>,
    pub(super) sleep_flag: SleepFlag,
    /// The watchdog has seen it in one turn twice.
    pub(crate) is_stuck: AtomicBool,
    /// The watchdog has seen that its turns have become long, so it should read the clock.
    pub(crate) is_late: AtomicBool,
    /// The longest that the watchdog has seen a job wait in its queue.
    pub(crate) longest_queue_micros: AtomicU64,
    /// Jobs that were suspended on it, and resumed elsewhere.
    pub(crate) moved_away: CachePadded<AtomicU64>,
}

/// A thread that waits to be given a role.
#[derive(Default)]
pub(super) struct Spare {
    pub(super) parker: Parker,
    /// The index and the term of the worker that it is to play.
    pub(super) role: Mutex<Option<(usize, Term)>>,
}

impl Queued for Runnable {
    #[inline]
    fn is_bound(&self) -> bool {
        self.worker().is_some()
    }

    #[inline]
    fn is_due(&self) -> bool {
        self.waits_for(WaitReason::Timer)
    }

    #[inline]
    fn priority(&self) -> Priority {
        Header::priority(self)
    }

    fn birth(&self) -> u64 {
        self.id().0
    }
}

impl Prefetch for Runnable {
    /// It has waited for the world outside. A virtual thread that yields does so in place of that.
    #[inline(always)]
    fn is_cold(&self) -> bool {
        use WaitReason::{Promise, Readable, Timer, Writable};
        let reason = self.reason.load(Relaxed);
        [Promise, Timer, Readable, Writable].into_iter().any(|it| it as u8 == reason)
            || self.kind() == JobKind::VirtualThread
    }

    #[inline(always)]
    fn prefetch_pages(&self) {
        self.carrier.prefetch_pages(self.footprint.get());
        self.thread().inspect(|part| part.prefetch());
    }

    #[inline(always)]
    fn prefetch(&self, is_cold: bool) {
        self.carrier.prefetch(self.footprint.get(), is_cold);
    }
}

impl Scheduler {
    /// Every role is vacant.
    pub(crate) fn new(
        config: Config,
        limits: Limits,
        carriers: Arc<Pool>,
        owner: Box<dyn Owner>,
    ) -> io::Result<Arc<Scheduler>> {
        let clock = Arc::new(Clock::new(config.start_paused));
        let reactors = (0..config.workers).map(|_| Reactor::new(clock.clone()));
        let reactors = reactors.collect::<io::Result<Vec<_>>>()?;
        let alarm = Alarm::new()?;
        let remote = |scheduler: &Weak<Scheduler>, reactor| Remote {
            queue: CachePadded::new(Queue::new()),
            reactor: Arc::new(reactor),
            registry: Arc::new(Registry::new(scheduler.clone())),
            role: Role::new(),
            holder: Mutex::new(None),
            sleep_flag: SleepFlag::new(),
            is_stuck: AtomicBool::new(false),
            is_late: AtomicBool::new(false),
            longest_queue_micros: AtomicU64::new(0),
            moved_away: CachePadded::default(),
        };
        Ok(Arc::new_cyclic(|scheduler| Scheduler {
            owner,
            limits: CachePadded::new(limits),
            clock,
            carriers,
            workers: reactors.into_iter().map(|reactor| remote(scheduler, reactor)).collect(),
            activities: Activities::new(config.workers),
            alarm,
            injector: crossbeam_channel::unbounded(),
            idle: CachePadded::new(Idle::new()),
            outside: CachePadded::default(),
            callers: AtomicUsize::new(0),
            roots_in_transit: AtomicUsize::new(0),
            spares: Mutex::default(),
            hand_overs: AtomicU64::new(0),
            virtual_threads: AtomicUsize::new(0),
            threads: Mutex::default(),
            terminated: AtomicBool::new(false),
            config,
        }))
    }

    /// Queues a job from a thread that is not the worker it should run on.
    pub(super) fn send(&self, job: Runnable) {
        match job.worker() {
            _ if self.is_inherited() => {}
            Some(index) => {
                let _bound = critical::section(|| self.workers[index].queue.push(job));
                self.workers[index].wake();
            }
            None => {
                let _always_connected = self.injector.0.send(job);
                self.call_idle(Need::Injected);
            }
        }
    }

    /// Wakes an idle worker, unless one will see the job that has just been queued.
    #[inline]
    pub(super) fn call_idle(&self, need: Need) {
        if self.workers.len() > 1 || matches!(need, Need::Injected) {
            self.idle.call(need).into_iter().for_each(|index| self.workers[index].wake());
        }
    }

    /// Every registered job.
    pub(crate) fn registered(&self) -> impl Iterator<Item = Job> {
        self.workers.iter().flat_map(|worker| worker.registry.jobs())
    }

    /// How many jobs from other threads no worker has picked up yet.
    pub(crate) fn injected(&self) -> usize {
        self.injector.1.len()
    }

    /// How many jobs have been spawned, and how many have finished.
    ///
    /// Endings are read first, so equal counts mean that there was a moment with no job at all.
    pub(crate) fn totals(&self) -> (u64, u64) {
        let [spawned, turned_away] = &*self.outside;
        let finished = self.activities.total(Count::Finished) + turned_away.load(SeqCst);
        (self.activities.total(Count::Spawned) + spawned.load(SeqCst), finished)
    }

    /// How many jobs have not finished, its owner's included.
    pub(crate) fn job_count(&self) -> usize {
        let (spawned, finished) = self.totals();
        (spawned - finished) as usize + self.owner.job_count()
    }

    /// Lets the workers exit if the runtime is stopping and has no job left.
    pub(crate) fn terminate_if_done(&self) {
        if self.limits.is_stopping()
            && self.virtual_threads.load(SeqCst) == 0
            && self.job_count() == 0
            && !self.terminated.swap(true, SeqCst)
        {
            self.owner.terminate();
            self.workers.iter().for_each(Remote::wake);
            self.alarm.ring();
        }
    }

    pub(crate) fn is_terminated(&self) -> bool {
        self.terminated.load(SeqCst)
    }

    /// Whether this is a forked child's copy, which has no threads and runs nothing.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.limits.process.is_ancestor()
    }

    /// Why such a copy refuses a job.
    pub(crate) fn inherited() -> io::Error {
        io::Error::other("its runtime belongs to the process that forked this one; build another")
    }
}

impl Remote {
    /// Makes sure that the worker sees what was just queued for it.
    #[inline(never)]
    pub(super) fn wake(&self) {
        if self.sleep_flag.take() {
            self.reactor.wake();
        }
    }

    /// The thread that has the role in this term, once it has come up.
    pub(crate) fn holder(&self, term: Term) -> Option<Arc<Activity>> {
        self.holder.lock().clone().filter(|holder| holder.0 == term).map(|holder| holder.1)
    }

    pub(crate) fn queue_len(&self) -> usize {
        self.queue.len()
    }

    /// How many jobs have left its queue. The count wraps around.
    pub(crate) fn taken(&self) -> usize {
        self.queue.taken()
    }

    pub(crate) fn stealable(&self) -> usize {
        self.queue.stealable()
    }

    pub(crate) fn queued(&self) -> Vec<Job> {
        critical::section(|| self.queue.map(|job| Job::clone(job)))
    }
}
