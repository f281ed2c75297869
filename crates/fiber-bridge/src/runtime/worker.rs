//! One worker's loop.
//!
//! The thread's own stack resumes suspended jobs, drives the reactor and sleeps. Every other job is
//! polled on a pooled stack, one after another with no switch between them. A job that blocks keeps
//! that stack, and the worker takes another for the next.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::pinned::Pinned;
use super::search::Search;
use super::shared::{Remote, Shared, Status, bump};
use crate::context::{self, Footing, Polled, Runnable, Switch, WaitReason};
use crate::stack::{Stack, pool};

/// The most jobs that one round takes from the stealable queue, and from each mailbox.
const ROUND: usize = 64;
/// How often a busy worker looks for events and due timers.
const REACTOR_PERIOD: Duration = Duration::from_micros(250);
/// The most turns between two readings of the clock.
const MAX_STRIDE: u32 = 128;

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

// Never inlined: a migratable fiber may come back from a wait on another thread.
#[inline(never)]
fn current() -> *const Worker {
    CURRENT.get()
}

/// Calls `f` with this thread's worker, if it is one. `f` must not wait.
#[inline]
pub(super) fn with<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
    // SAFETY: the pointer is set only while `Worker::enter` has the worker further up this thread.
    f(unsafe { current().as_ref() })
}

pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) index: usize,
    remote: NonNull<Remote>,
    pinned: RefCell<Pinned>,
    /// What is left of this round: jobs from the stealable queue, and then pinned ones.
    round: Cell<(usize, usize)>,
    /// Jobs that the running one has spawned.
    spawns: Cell<usize>,
    /// The stack for the next poll.
    spare: Cell<Option<Stack>>,
    /// Turns until the clock is read again, and how many there were to begin with.
    countdown: Cell<u32>,
    stride: Cell<u32>,
    clock_read_at: Cell<Instant>,
    reactor_turned_at: Cell<Instant>,
    /// `clock_read_at` in the runtime's milliseconds.
    stamp: Cell<u32>,
    /// It runs only pinned jobs, because its thread is about to stop being a worker.
    pub(super) leaving: Cell<bool>,
    pub(super) search: Search,
}

pub(super) fn start_thread(shared: &Arc<Shared>, index: usize) -> io::Result<()> {
    let worker = shared.clone();
    // From now on it counts as present, so that nobody waits for the thread to come up.
    shared.workers[index].set_status(Status::Busy);
    let thread = shared.start_thread(index, move || {
        Worker::enter(worker, index, |worker| worker.run(None, || worker.shared.is_terminated()));
    });
    thread.inspect_err(|_| shared.workers[index].set_status(Status::Absent))
}

impl Worker {
    /// Makes this thread a worker for the length of `body`.
    pub(super) fn enter(shared: Arc<Shared>, index: usize, body: impl FnOnce(&Worker)) {
        let now = Instant::now();
        let worker = Worker {
            index,
            remote: NonNull::from(&shared.workers[index]),
            pinned: RefCell::default(),
            round: Cell::new((0, 0)),
            spawns: Cell::new(0),
            spare: Cell::new(None),
            countdown: Cell::new(1),
            stride: Cell::new(1),
            clock_read_at: Cell::new(now),
            reactor_turned_at: Cell::new(now),
            stamp: Cell::new(shared.clock.stamp(now)),
            leaving: Cell::new(false),
            search: Search::new(&shared),
            shared,
        };
        let outer = CURRENT.replace(&worker);
        pool::set_tended(true);
        worker.set_busy();
        // Unwinding would end a thread whose thread-locals suspended stacks may borrow.
        let body = std::panic::AssertUnwindSafe(|| context::without_job(|| body(&worker)));
        std::panic::catch_unwind(body).unwrap_or_else(|_| std::process::abort());
        worker.release_stacks();
        pool::set_tended(!outer.is_null());
        CURRENT.set(outer);
        worker.remote().set_status(Status::Absent);
        worker.pinned.take().into_jobs().for_each(|job| worker.remote().inbox.send(job));
        worker.shared.share_out(worker.remote());
        worker.shared.workers.iter().for_each(Remote::wake);
        worker.shared.alarm.ring();
    }

    #[inline]
    pub(super) fn remote(&self) -> &Remote {
        // SAFETY: it lies in `shared`, which this worker keeps alive.
        unsafe { self.remote.as_ref() }
    }

    /// Runs jobs until `done`, or until `deadline`.
    pub(super) fn run(&self, deadline: Option<Instant>, done: impl Fn() -> bool) {
        let done = || done() || deadline.is_some_and(|deadline| deadline <= Instant::now());
        let mut next = None;
        while next.is_some() || !done() {
            if self.countdown.get() == 0 {
                self.look_at_clock();
            }
            match if next.is_some() { next } else { self.pick() } {
                Some(job) => next = self.dispatch(job),
                None => {
                    next = None;
                    self.idle(deadline, &done);
                }
            }
        }
    }

    /// Gives a job one turn. If that led on to one that has to start from here, returns it.
    #[inline(always)]
    fn dispatch(&self, job: Runnable) -> Option<Runnable> {
        let switch = if job.is_suspended() {
            self.begin_turn(&job);
            if self.is_resident(&job) {
                self.add_residents(-1);
            }
            // SAFETY: `settle` pinned it here, and pinned jobs are queued only for their worker.
            unsafe { job.resume() }
        } else {
            self.start(job)?
        };
        match switch {
            Switch::Returned(stack, next) => {
                if stack.spec() == Some(self.shared.config.stack) {
                    self.spare.set(Some(stack));
                }
                next
            }
            Switch::Suspended(job) => {
                if self.is_resident(&job) {
                    self.add_residents(1);
                }
                self.park(job);
                None
            }
        }
    }

    /// Polls a job on a pooled stack, or here if there is none.
    #[inline(never)]
    fn start(&self, job: Runnable) -> Option<Switch> {
        let spec = job.own_stack().unwrap_or(self.shared.config.stack);
        let spare = if job.own_stack().is_none() { self.spare.take() } else { None };
        match spare.map_or_else(|| Stack::take(spec), Ok) {
            Ok(stack) => Some(context::run_on(stack, || carry(job))),
            Err(limit) => {
                poll(job, Footing::Denied(&limit));
                None
            }
        }
    }

    /// Whether a suspended job counts when workers compare their loads. One that waits for other
    /// jobs does not: it is part of a computation, which stealing spreads better.
    #[inline]
    fn is_resident(&self, job: &Runnable) -> bool {
        job.reason() != WaitReason::Join && !job.is_migratable()
    }

    #[inline]
    fn add_residents(&self, change: isize) {
        let residents = &self.remote().activity.residents;
        residents.store(residents.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    #[inline]
    fn begin_turn(&self, job: &Runnable) {
        self.remote().activity.begin(job);
        self.countdown.set(self.countdown.get().saturating_sub(1));
        self.spawns.set(0);
    }

    /// Ends the turn of a job that is pending.
    #[inline(always)]
    fn park(&self, job: Runnable) {
        self.remote().activity.end();
        if self.spawns.get() > 0 && job.reason() == WaitReason::Join && !job.has_home() {
            self.remote().queue.promote(self.spawns.get());
        }
        if job.take_exhausted() {
            // That was a long turn, and the next may be another.
            self.countdown.set(0);
        }
        job.settle(self.index);
        self.remote().registry.enrol(&job, &self.shared.terms);
        if let Some(job) = job.park(self.stamp.get()) {
            self.enqueue(job);
        }
    }

    /// Queues a job of this runtime that is ready.
    #[inline(always)]
    pub(super) fn enqueue(&self, job: Runnable) {
        if job.worker() == Some(self.index) {
            self.pinned.borrow_mut().push(job);
        } else {
            self.publish(job);
        }
    }

    /// Queues a job where other workers can reach it.
    fn publish(&self, job: Runnable) {
        if job.worker().is_some() || self.leaving.get() {
            self.shared.send(job);
        } else if self.remote().queue.push(job) {
            self.shared.idle.call_for_backlog(&self.shared);
        }
    }

    /// Queues a new job.
    #[inline]
    pub(super) fn spawn(&self, job: Runnable) {
        bump(&self.remote().activity.tally.spawned);
        // Those that a report would otherwise miss, or fail to name.
        if job.worker().is_some() || job.name().is_some() || self.leaving.get() {
            self.remote().registry.enrol(&job, &self.shared.terms);
        } else {
            self.spawns.set(self.spawns.get() + 1);
        }
        self.enqueue(job);
    }

    /// Chooses the next job. Each round runs the jobs that were ready when it began, so that a job
    /// that yields comes after them.
    #[inline(always)]
    fn pick(&self) -> Option<Runnable> {
        loop {
            match self.round.get() {
                (0, 0) => self.start_round()?,
                (0, pinned) => {
                    self.round.set((0, pinned - 1));
                    return self.pinned.borrow_mut().pop();
                }
                (queued, pinned) => {
                    let job = self.remote().queue.pop();
                    self.round.set((if job.is_some() { queued - 1 } else { 0 }, pinned));
                    if let Some(job) = job.and_then(|job| self.keep_or_hand_over(job)) {
                        return Some(job);
                    }
                }
            }
        }
    }

    #[inline]
    fn start_round(&self) -> Option<()> {
        // A worker that has jobs collects its mail when it looks at the clock.
        if self.backlog() == 0 && self.has_mail() {
            self.collect_mail();
        }
        let mut pinned = self.pinned.borrow_mut();
        pinned.admit_due(usize::MAX);
        let round = (self.remote().queue.len().min(ROUND), pinned.len());
        self.round.set(round);
        (round != (0, 0)).then_some(())
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        !self.remote().inbox.is_empty() || !self.shared.injector.is_empty() && !self.leaving.get()
    }

    /// How many jobs are ready here, mail aside.
    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.remote().queue.len() + self.pinned.borrow().len()
    }

    #[inline(never)]
    pub(super) fn collect_mail(&self) {
        let (inbox, injector) = (&self.remote().inbox, &self.shared.injector);
        let mail = inbox.take(inbox.receiver.len()).filter(|job| !job.is_abandoned());
        mail.for_each(|job| self.pinned.borrow_mut().push(job));
        if !self.leaving.get() {
            let share = injector.receiver.len().div_ceil(self.shared.workers.len());
            for job in injector.take(share.min(ROUND)) {
                let _was_empty = self.remote().queue.push(job);
            }
            // A lone job is about to run here, and not worth waking a thief for.
            if share > 0 && self.backlog() > 1 {
                self.shared.idle.call_for_backlog(&self.shared);
            }
        }
    }

    /// Reads the clock, and turns the reactor if that is due. The stride adapts so that this
    /// happens a few times in a period, whether turns take nanoseconds or milliseconds.
    #[inline(never)]
    fn look_at_clock(&self) {
        let now = Instant::now();
        let (elapsed, stride) = (now - self.clock_read_at.get(), self.stride.get());
        self.stride.set(match elapsed {
            _ if elapsed > REACTOR_PERIOD => (stride / 4).max(1),
            _ if elapsed < REACTOR_PERIOD / 4 => (stride * 2).min(MAX_STRIDE),
            _ => stride,
        });
        self.set_time(now);
        if self.has_mail() {
            self.collect_mail();
        }
        if now - self.reactor_turned_at.get() >= REACTOR_PERIOD {
            self.reactor_turned_at.set(now);
            self.remote().reactor.turn_if_used();
        }
        let (queued, pinned) = self.round.get();
        if pinned > 0 {
            let due = self.pinned.borrow_mut().admit_due(self.stride.get() as usize / 2);
            self.round.set((queued, pinned + due));
        }
    }

    fn set_time(&self, now: Instant) {
        self.countdown.set(self.stride.get());
        self.clock_read_at.set(now);
        self.stamp.set(self.shared.clock.stamp(now));
    }

    /// Notes that the reactor has just been driven.
    pub(super) fn woke_at(&self, now: Instant) {
        self.set_time(now);
        self.reactor_turned_at.set(now);
    }

    /// Has the loop see whether it is done before it starts another job.
    pub(super) fn interrupt(&self) {
        self.countdown.set(0);
    }

    pub(super) fn set_busy(&self) {
        self.remote().set_status(Status::Busy);
        self.shared.alarm.ring_if_asleep();
    }

    /// Puts this worker's idle stacks where other workers and the watchdog can reach them.
    pub(super) fn release_stacks(&self) {
        self.pinned.borrow_mut().shrink();
        self.spare.take();
        pool::flush();
    }
}

/// Polls jobs on the current pooled stack, and returns the first that cannot be polled on it.
fn carry(mut job: Runnable) -> Option<Runnable> {
    loop {
        let own_stack = job.own_stack().is_some();
        poll(job, Footing::Stack);
        job = with(|worker| {
            worker.filter(|worker| worker.countdown.get() > 0 && !own_stack)?.pick()
        })?;
        if job.is_suspended() || job.own_stack().is_some() {
            return Some(job);
        }
    }
}

/// Polls a job once. A migratable one may come back from this on another worker.
#[inline(always)]
fn poll(job: Runnable, footing: Footing<'_>) {
    const ON_A_WORKER: &str = "jobs are polled by workers";
    let terms = with(|worker| {
        let worker = worker.expect(ON_A_WORKER);
        worker.begin_turn(&job);
        &raw const *worker.shared.terms
    });
    // SAFETY: the terms last while any worker of the runtime does, and only those run its jobs.
    // The job is not suspended, and pinned jobs are queued only for their worker.
    let polled = unsafe { job.poll(&*terms, footing) };
    with(|worker| {
        let worker = worker.expect(ON_A_WORKER);
        match polled {
            Polled::Pending(job) => worker.park(job),
            Polled::Finished => {
                worker.remote().activity.end();
                bump(&worker.remote().activity.tally.finished);
            }
        }
    });
}
