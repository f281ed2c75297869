//! What a runtime's threads share.

use std::fmt::Display;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use slab::Slab;

use super::blocking::Pool;
use super::idle::Idle;
use super::queue::Queue;
use super::registry::Registry;
use super::watchdog::Alarm;
use crate::context::{self, Job, JobId, JobKind, Runnable, Terms};
use crate::driver::{Clock, Reactor};
use crate::stack::Spec;

pub(super) struct Config {
    pub(super) name: String,
    pub(super) workers: usize,
    pub(super) use_caller: bool,
    pub(super) stack: Spec,
    pub(super) max_blocking_threads: usize,
    pub(super) blocking_keep_alive: Duration,
    pub(super) start_paused: bool,
}

pub(crate) struct Shared {
    pub(super) config: Config,
    pub(super) terms: CachePadded<Terms>,
    pub(super) clock: Arc<Clock>,
    pub(super) workers: Box<[Remote]>,
    /// Jobs from other threads that any worker may run.
    pub(super) injector: Mailbox,
    pub(super) idle: CachePadded<Idle>,
    pub(super) blocking: Pool,
    /// Held by the thread that is worker 0 of a `use_caller` runtime.
    pub(super) seat: futures::lock::Mutex<()>,
    pub(super) alarm: Alarm,
    /// Counts jobs that no worker spawned, and those that none finished.
    pub(super) outside: CachePadded<Tally>,
    /// Threads inside `block_on`, which a paused clock waits for.
    pub(super) guests: Mutex<Slab<Job>>,
    /// Set when the runtime is stopping and its last job has ended.
    pub(super) terminated: AtomicBool,
    pub(super) threads: Mutex<Vec<JoinHandle<()>>>,
}

/// The side of a worker that other threads can reach.
pub(super) struct Remote {
    pub(super) queue: CachePadded<Queue>,
    /// Jobs from other threads that are pinned to this worker.
    pub(super) inbox: Mailbox,
    pub(super) reactor: Arc<Reactor>,
    pub(super) registry: Arc<Registry>,
    pub(super) activity: CachePadded<Activity>,
    pub(super) presence: CachePadded<Presence>,
}

/// What a worker writes with every job. Others seldom read it.
#[derive(Default)]
pub(super) struct Activity {
    pub(super) tally: Tally,
    /// How often it has polled or resumed a job.
    pub(super) turns: AtomicU64,
    pub(super) steals: AtomicU64,
    /// The stacks that are suspended on it, less those that only wait for other jobs.
    pub(super) residents: AtomicUsize,
    running_id: AtomicU64,
    running_kind: AtomicU8,
    running_site: AtomicPtr<Location<'static>>,
}

/// What others read before they give a worker something. It changes seldom while it is busy.
#[derive(Default)]
pub(super) struct Presence {
    status: AtomicU8,
    /// It is asleep or about to be, and has to be woken through the kernel.
    pub(super) in_kernel: AtomicBool,
    /// The watchdog has seen it on one job for a whole period.
    pub(super) stuck: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// No thread is this worker at the moment.
    Absent,
    Idle,
    Busy,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) spawned: AtomicU64,
    pub(super) finished: AtomicU64,
}

/// Adds to a counter that only this thread writes, which needs no locked instruction.
#[inline]
pub(super) fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Release);
}

pub(super) struct Mailbox {
    sender: Sender<Runnable>,
    pub(super) receiver: Receiver<Runnable>,
}

impl Mailbox {
    pub(super) fn new() -> Mailbox {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Mailbox { sender, receiver }
    }

    pub(super) fn send(&self, job: Runnable) {
        let _always_connected = self.sender.send(job);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// Takes up to `most` jobs, without waiting.
    pub(super) fn take(&self, most: usize) -> impl Iterator<Item = Runnable> {
        self.receiver.try_iter().take(most)
    }
}

impl Shared {
    pub(super) fn new(config: Config, terms: Terms) -> io::Result<Arc<Shared>> {
        let clock = Arc::new(Clock::new(config.start_paused));
        let reactors = (0..config.workers).map(|_| Reactor::new(clock.clone()));
        let reactors = reactors.collect::<io::Result<Vec<_>>>()?;
        let alarm = Alarm::new()?;
        let remote = |shared: &Weak<Shared>, reactor| Remote {
            queue: CachePadded::default(),
            inbox: Mailbox::new(),
            reactor: Arc::new(reactor),
            registry: Arc::new(Registry::new(shared.clone())),
            activity: CachePadded::default(),
            presence: CachePadded::default(),
        };
        Ok(Arc::new_cyclic(|shared| Shared {
            workers: reactors.into_iter().map(|reactor| remote(shared, reactor)).collect(),
            terms: CachePadded::new(terms),
            clock,
            injector: Mailbox::new(),
            idle: CachePadded::default(),
            blocking: Pool::new(),
            seat: futures::lock::Mutex::new(()),
            alarm,
            outside: CachePadded::default(),
            guests: Mutex::default(),
            terminated: AtomicBool::new(false),
            threads: Mutex::default(),
            config,
        }))
    }

    fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.workers.iter().map(|worker| &worker.activity.tally).chain([&*self.outside])
    }

    /// How many jobs have been spawned, and how many have finished.
    ///
    /// Endings are read first, so equal counts mean that there was a moment with no job at all.
    pub(super) fn totals(&self) -> (u64, u64) {
        // Of two workers that each finish a job and then look, one must see both.
        fence(SeqCst);
        let finished = self.tallies().map(|tally| tally.finished.load(Acquire)).sum();
        (self.tallies().map(|tally| tally.spawned.load(Acquire)).sum(), finished)
    }

    /// How many fibers and tasks have not finished.
    pub(super) fn live(&self) -> u64 {
        let (spawned, finished) = self.totals();
        spawned - finished
    }

    /// How many jobs have not finished, those of the blocking pool included.
    pub(super) fn job_count(&self) -> usize {
        self.live() as usize + self.blocking.job_count()
    }

    /// Lets the workers exit if the runtime is stopping and has no job left. Jobs on the pool
    /// count, because their timers and sockets are served by the workers.
    pub(super) fn terminate_if_done(&self) {
        if self.terms.is_stopping() && self.job_count() == 0 && !self.terminated.swap(true, SeqCst)
        {
            self.blocking.close();
            self.workers.iter().for_each(Remote::wake);
            self.alarm.ring();
        }
    }

    pub(super) fn is_terminated(&self) -> bool {
        self.terminated.load(SeqCst)
    }

    /// Queues a job from a thread that is not the worker it should run on.
    pub(super) fn send(&self, job: Runnable) {
        match job.worker() {
            Some(index) => {
                self.workers[index].inbox.send(job);
                self.workers[index].wake();
            }
            None => {
                self.injector.send(job);
                self.idle.call_for_injected(self);
            }
        }
    }

    /// Moves a worker's stealable jobs to the injector, where busy workers look too.
    pub(super) fn share_out(&self, worker: &Remote) {
        for job in worker.queue.take_all().into_jobs() {
            worker.registry.enrol(&job, &self.terms);
            self.send(job);
        }
    }

    /// Starts one of the runtime's threads, which a shutdown will wait for.
    pub(super) fn start_thread(
        &self,
        role: impl Display,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let name = format!("{}-{role}", self.config.name);
        let thread = thread::Builder::new().name(name).spawn(|| {
            body();
            outlive_suspended_stacks();
        })?;
        let mut threads = self.threads.lock();
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
        Ok(())
    }

    /// A worker for a thread that is none, the same each time. It is not the caller's seat if there
    /// is another, since that is often empty.
    pub(super) fn worker_for_outsider(&self) -> &Remote {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));

        let first = usize::from(self.config.use_caller && self.workers.len() > 1);
        &self.workers[first + NUMBER.with(|number| *number) % (self.workers.len() - first)]
    }
}

/// Keeps this thread for good if a leaked or forgotten stack may be borrowing its thread-locals.
fn outlive_suspended_stacks() {
    if context::suspended_here() > 0 {
        let thread = thread::current();
        crate::warn::warn(format_args!(
            "thread {} cannot exit: a fiber::run future or a coroutine is still suspended on it",
            thread.name().unwrap_or_default()
        ));
        loop {
            thread::park();
        }
    }
}

impl Remote {
    /// Makes sure that the worker sees what was just queued for it.
    pub(super) fn wake(&self) {
        // Pairs with the fence in `Worker::rest`: either it sees the job, or this sees it asleep.
        fence(SeqCst);
        let in_kernel = &self.presence.in_kernel;
        if in_kernel.load(Relaxed) && in_kernel.swap(false, Relaxed) {
            self.reactor.wake();
        }
    }

    pub(super) fn status(&self) -> Status {
        [Status::Absent, Status::Idle, Status::Busy][usize::from(self.presence.status.load(SeqCst))]
    }

    pub(super) fn set_status(&self, status: Status) {
        self.presence.status.store(status as u8, SeqCst);
    }
}

impl Activity {
    /// Says which job the worker is about to run. The job itself may be freed before anyone looks.
    #[inline]
    pub(super) fn begin(&self, job: &Job) {
        bump(&self.turns);
        self.running_site.store(std::ptr::from_ref(job.site()).cast_mut(), Relaxed);
        self.running_kind.store(job.kind() as u8, Relaxed);
        self.running_id.store(job.id().0, Release);
    }

    #[inline]
    pub(super) fn end(&self) {
        self.running_id.store(0, Relaxed);
    }

    /// The job that is running, unless the worker is between jobs or changes them meanwhile.
    pub(super) fn running(&self) -> Option<(JobId, JobKind, &'static Location<'static>)> {
        let id = self.running_id.load(Acquire);
        let kind = JobKind::from_byte(self.running_kind.load(Acquire));
        // SAFETY: the pointer is null, or was made from a `&'static Location`.
        let site = unsafe { self.running_site.load(Acquire).as_ref() }?;
        (id != 0 && id == self.running_id.load(Relaxed)).then_some((JobId(id), kind, site))
    }
}
