//! The thread that stands in for stuck workers, reports them, and gives stack memory back.
//!
//! It looks at the workers every [`PERIOD`] while any is busy, and sleeps when none is. It drives
//! the reactor of a worker that is stuck or absent, and moves its stealable jobs to another.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};
use std::{fmt, io, panic};

use super::shared::{Remote, Shared, Status};
use super::trim::Trimmer;
use crate::context::JobInfo;
use crate::driver::{Clock, Reactor};
use crate::stack::pool::Janitor;

const PERIOD: Duration = Duration::from_millis(10);

pub(super) type OnStall = Arc<dyn Fn(&Stall) + Send + Sync>;

/// A job has held its worker for longer than the
/// [`stall_threshold`](super::Builder::stall_threshold). It is reported once for each such turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The runtime's name.
    pub runtime: String,
    /// The worker's index.
    pub worker: usize,
    /// The job that holds it.
    pub job: JobInfo,
    /// For how long it has.
    pub duration: Duration,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stall { runtime, worker, job, duration } = self;
        write!(
            f,
            "worker {worker} of runtime {runtime:?} has been held for {duration:.1?} by {}. It is \
             computing, in a blocking system call, or waiting for an OS lock that a suspended \
             fiber holds; fiber::unblock moves such work off the worker",
            job.label()
        )
    }
}

/// How the watchdog is woken.
pub(super) struct Alarm {
    reactor: Reactor,
    /// It has stopped looking at the workers.
    asleep: AtomicBool,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Alarm> {
        let reactor = Reactor::new(Arc::new(Clock::new(false)))?;
        Ok(Alarm { reactor, asleep: AtomicBool::new(false) })
    }

    pub(super) fn ring(&self) {
        self.reactor.wake();
    }

    /// Called by a worker after it has marked itself busy.
    #[inline]
    pub(super) fn ring_if_asleep(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            self.ring();
        }
    }

    /// Whether the watchdog has closed every descriptor of the runtime.
    pub(super) fn is_closed(&self) -> bool {
        self.reactor.is_closed()
    }
}

/// What was last seen of a worker.
struct Watch {
    turns: u64,
    /// Since when it has been busy with no new turn.
    busy_since: Option<Instant>,
    reported: bool,
}

struct Watchdog {
    shared: Arc<Shared>,
    threshold: Duration,
    on_stall: Option<OnStall>,
    watches: Vec<Watch>,
}

pub(super) fn start(
    shared: &Arc<Shared>,
    threshold: Duration,
    on_stall: Option<OnStall>,
) -> io::Result<()> {
    let watch = |_| Watch { turns: 0, busy_since: None, reported: false };
    let watches = shared.workers.iter().map(watch).collect();
    let watchdog = Watchdog { shared: shared.clone(), threshold, on_stall, watches };
    shared.start_thread("watchdog", move || watchdog.run())
}

impl Watchdog {
    fn run(mut self) {
        let (shared, janitor) = (self.shared.clone(), Janitor);
        let all_are =
            |status: fn(Status) -> bool| shared.workers.iter().map(Remote::status).all(status);
        let mut trimmer = Trimmer::default();
        let mut next_look = Instant::now();
        while !(shared.is_terminated() && all_are(|status| status == Status::Absent)) {
            let now = Instant::now();
            let mut quiet = false;
            if now >= next_look {
                next_look = now + PERIOD;
                quiet = !self.look(now);
            }

            let mut reactors = vec![&shared.alarm.reactor];
            for worker in shared.workers.iter().filter(|worker| needs_cover(worker)) {
                worker.reactor.turn();
                relieve(&shared, worker);
                reactors.push(&worker.reactor);
            }

            if quiet {
                // Before the statuses are read: a worker sets its status, and then reads this.
                shared.alarm.asleep.store(true, SeqCst);
            }
            let asleep = quiet && all_are(|status| status != Status::Busy);
            let until_look = (!asleep).then(|| next_look.saturating_duration_since(Instant::now()));
            let duties = [until_look, janitor.sweep(), trimmer.step(&shared)];
            Reactor::sleep_on_all(&reactors, duties.into_iter().flatten().min());
            shared.alarm.asleep.store(false, SeqCst);
            shared.alarm.reactor.turn();
        }
        shared.workers.iter().for_each(|worker| worker.reactor.close());
        shared.alarm.reactor.close();
    }

    /// Marks the workers that are stuck, and says whether any has been active.
    fn look(&mut self, now: Instant) -> bool {
        let mut active = false;
        for (index, (worker, watch)) in
            self.shared.workers.iter().zip(&mut self.watches).enumerate()
        {
            let (turns, busy) =
                (worker.activity.turns.load(Relaxed), worker.status() == Status::Busy);
            active |= busy || turns != watch.turns;
            let stuck_since = watch.busy_since.filter(|_| busy && turns == watch.turns);
            worker.presence.stuck.store(stuck_since.is_some(), Relaxed);
            let Some(since) = stuck_since else {
                *watch = Watch { turns, busy_since: busy.then_some(now), reported: false };
                continue;
            };
            if !watch.reported
                && now - since >= self.threshold
                && let Some(job) = self.shared.running_on(index)
                && worker.activity.turns.load(Relaxed) == turns
            {
                watch.reported = true;
                let runtime = self.shared.config.name.clone();
                report(
                    &Stall { runtime, worker: index, job, duration: now - since },
                    self.on_stall.as_ref(),
                );
            }
        }
        active
    }
}

fn needs_cover(worker: &Remote) -> bool {
    match worker.status() {
        Status::Absent => true,
        Status::Busy => worker.presence.stuck.load(Relaxed),
        Status::Idle => false,
    }
}

/// Moves a worker's stealable jobs to one that is running.
///
/// They keep their lanes. Through the injector, every waiting part of a tree of jobs would be
/// started at once, each with its stacks.
fn relieve(shared: &Shared, worker: &Remote) {
    let others = shared.workers.iter().filter(|other| !needs_cover(other));
    let load = |other: &&Remote| (other.status() == Status::Busy, other.queue.len());
    if let Some(other) = others.min_by_key(load)
        && other.queue.append(worker.queue.take_all()) > 0
    {
        other.wake();
        shared.idle.call_for_backlog(shared);
    }
}

fn report(stall: &Stall, on_stall: Option<&OnStall>) {
    let report = || on_stall.map_or_else(|| crate::warn::warn(stall), |callback| callback(stall));
    // The panic hook has reported it, and the other duties must go on.
    let _panic = panic::catch_unwind(panic::AssertUnwindSafe(report));
}
