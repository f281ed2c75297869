//! The thread that notices when a job holds its worker, and has the worker handed over.
//!
//! It looks at the workers every [`TICK`] while any is busy, and sleeps when none is. For one that
//! is in the same turn twice it drives the reactor, and asks the kernel what the thread is doing:
//!
//! - If it is asleep, the worker is handed over at once.
//! - If it is computing, that is done only after a while, and only if other jobs are waiting. So a
//!   spin-wait ends, but a batch of heavy jobs does not become a thread each.
//!
//! It runs none of the user's code but wakers, and takes no lock that a job can hold.

use std::fmt::Write;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Handle;
use super::stall::Reporter;
use super::trim::Trimmer;
use crate::driver::Reactor;
use crate::scheduler::{Activity, CALLERS_WORKER, Count, MAX_STRIDE, Remote, Status, Term};
use crate::sys::thread::{KernelThread, RawStderr, RunState};

const TICK: Duration = Duration::from_millis(1);
/// The tick while a thread may be asleep, and for a whole tick after a hand-over. Jobs that block
/// tend to come in crowds.
const HURRIED_TICK: Duration = Duration::from_micros(20);
/// How often it looks for stalls, and at threads that have lost their workers.
const SURVEY: Duration = Duration::from_millis(10);
/// How long a wait for the disk may last. Most are for one of the kernel's locks, and end sooner.
const DISK_WAIT: Duration = Duration::from_millis(3);
/// How much CPU time a turn may take while others wait. The second holds once as many threads are
/// computing without a worker as there are workers.
const COMPUTING: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(100));
/// How long a thread may sleep under a paused clock, where tests count on their jobs' order.
const PAUSED_SLEEP: Duration = Duration::from_millis(20);

/// One turn of one thread, as it has been seen so far.
struct Watch {
    thread: Arc<Activity>,
    turns: u64,
    since: Instant,
    /// The thread's CPU time when it was first read, and when it was last read and at what time.
    cpu: Option<(Duration, Duration, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doing {
    Unknown,
    /// It has taken this much CPU time in this turn.
    Computing(Duration),
    WaitingForDisk,
    Sleeping,
}

impl Watch {
    fn is_same_turn(&self) -> bool {
        self.thread.get(Count::Turns) == self.turns
    }

    /// What the thread has been doing since the last call.
    fn sample(&mut self, now: Instant) -> Doing {
        let cpu: Duration = self.thread.threads().filter_map(KernelThread::cpu_time).sum();
        let (first, ..) = self.cpu.unwrap_or((cpu, cpu, now));
        let Some((_, last, last_at)) = self.cpu.replace((first, cpu, now)) else {
            return Doing::Unknown;
        };
        let computing = Doing::Computing(cpu.saturating_sub(first));
        // Reading a clock is much cheaper than asking for the state.
        if cpu.saturating_sub(last) * 4 > now - last_at {
            return computing;
        }
        match self.thread.threads().map(KernelThread::run_state).min().flatten() {
            Some(RunState::Running) => computing,
            Some(RunState::Sleeping) => Doing::Sleeping,
            // Without `/proc`, a thread that waits for a core looks the same.
            Some(RunState::Uninterruptible) | None => Doing::WaitingForDisk,
        }
    }
}

struct Watchdog {
    handle: Handle,
    reporter: Reporter,
    /// For each worker.
    watches: Vec<Option<Watch>>,
    /// The turns that have lost their workers, and whether each was computing then.
    displaced: Vec<(Watch, bool)>,
    hurry_until: Instant,
    surveyed_at: Instant,
    /// Whether the last survey found something to come back for.
    is_surveying: bool,
    has_lacked_thread: bool,
}

pub(super) fn start(handle: &Handle, reporter: Reporter) -> io::Result<()> {
    let now = Instant::now();
    let watchdog = Watchdog {
        handle: handle.clone(),
        reporter,
        watches: handle.scheduler.workers.iter().map(|_| None).collect(),
        displaced: Vec::new(),
        hurry_until: now,
        surveyed_at: now,
        is_surveying: false,
        has_lacked_thread: false,
    };
    handle.scheduler.start_thread("watchdog", move || watchdog.run())
}

impl Watchdog {
    fn run(mut self) {
        let scheduler = self.handle.scheduler.clone();
        let any_is = |status| scheduler.workers.iter().any(|worker| worker.role.status() == status);
        let is_over = || {
            scheduler.is_terminated()
                && !any_is(Status::Busy)
                && !any_is(Status::Idle)
                && scheduler.roster.present().is_empty()
        };
        let (mut trimmer, mut next_look, mut active_at) =
            (Trimmer::default(), Instant::now(), Instant::now());
        while !is_over() {
            let now = Instant::now();
            if now >= next_look {
                if self.look(now) {
                    active_at = now;
                }
                next_look =
                    Instant::now() + if now < self.hurry_until { HURRIED_TICK } else { TICK };
            }

            let mut reactors = vec![&scheduler.alarm.reactor];
            for worker in
                scheduler.workers.iter().filter(|worker| worker.role.status() == Status::Vacant)
            {
                worker.reactor.turn();
                reactors.push(&worker.reactor);
            }
            self.fill_callers_worker();

            // It stays up for a while, or a worker that is busy in bursts would have to wake it for each.
            let may_sleep = now - active_at >= SURVEY;
            // Before the rest is read: others make their change, and then read this.
            scheduler.alarm.is_asleep.store(may_sleep, SeqCst);
            let has_new_vacancy = scheduler
                .workers
                .iter()
                .filter(|worker| worker.role.status() == Status::Vacant)
                .count()
                >= reactors.len();
            let is_needed = any_is(Status::Busy)
                || has_new_vacancy
                || self.lacks_callers_worker()
                || self.handle.parts().blocking.is_full();
            let until_look = match may_sleep && !is_needed {
                true => self.is_surveying.then_some(SURVEY),
                false => Some(next_look.saturating_duration_since(Instant::now())),
            };
            let duties = [until_look, trimmer.step(&scheduler)];
            Reactor::sleep_on_all(&reactors, duties.into_iter().flatten().min());
            let was_rung = may_sleep && !scheduler.alarm.is_asleep.swap(false, SeqCst);
            if was_rung {
                active_at = Instant::now();
            }
            scheduler.alarm.reactor.turn();
        }
        scheduler.dismiss_spares();
        scheduler.workers.iter().for_each(|worker| worker.reactor.close());
        scheduler.carriers.close();
        scheduler.alarm.reactor.close();
    }

    /// Looks at every worker, and says whether any is busy.
    fn look(&mut self, now: Instant) -> bool {
        let (scheduler, mut is_busy) = (self.handle.scheduler.clone(), false);
        for (index, worker) in scheduler.workers.iter().enumerate() {
            let (term, status) = worker.role.get();
            is_busy |= status == Status::Busy;
            let holder = (status == Status::Busy).then(|| worker.holder(term)).flatten();
            let is_stuck = self.follow(index, worker, holder, now);
            if worker.is_stuck.load(Relaxed) != is_stuck {
                worker.is_stuck.store(is_stuck, Relaxed);
            }
            if is_stuck {
                worker.reactor.turn();
                self.consider_hand_over(index, worker, term, now);
            }
        }
        self.handle.relieve_pool();
        if now - self.surveyed_at >= if scheduler.clock.is_paused() { TICK } else { SURVEY } {
            self.survey(now);
        }
        is_busy
    }

    /// Keeps a worker's watch up to date, and says whether it is in the turn that it was in before.
    fn follow(
        &mut self,
        index: usize,
        worker: &Remote,
        holder: Option<Arc<Activity>>,
        now: Instant,
    ) -> bool {
        let last = self.watches[index].take();
        let Some(thread) = holder else { return false };
        let last = last.filter(|last| Arc::ptr_eq(&last.thread, &thread));
        let turns = thread.get(Count::Turns);
        if last.as_ref().is_some_and(|last| turns - last.turns < MAX_STRIDE.into()) {
            worker.is_late.store(true, Relaxed);
        }
        let same = last.filter(|last| last.turns == turns);
        let is_stuck = same.is_some();
        let watch = self.watches[index].insert(same.unwrap_or(Watch {
            thread,
            turns,
            since: now,
            cpu: None,
        }));
        if !is_stuck && now < self.hurry_until {
            watch.sample(now);
        }
        is_stuck
    }

    fn consider_hand_over(&mut self, index: usize, worker: &Remote, term: Term, now: Instant) {
        let scheduler = &self.handle.scheduler;
        let Some(watch) = self.watches[index].as_mut().filter(|watch| watch.thread.is_in_job())
        else {
            return;
        };
        let (doing, lasted, is_paused) =
            (watch.sample(now), now - watch.since, scheduler.clock.is_paused());
        let is_due = match doing {
            Doing::Unknown => {
                self.hurry_until = self.hurry_until.max(now + HURRIED_TICK);
                false
            }
            Doing::Sleeping | Doing::WaitingForDisk if is_paused => lasted >= PAUSED_SLEEP,
            Doing::Sleeping => true,
            Doing::WaitingForDisk => lasted >= DISK_WAIT,
            Doing::Computing(cpu) => {
                let computing = || {
                    self.displaced
                        .iter()
                        .filter(|(watch, computes)| {
                            *computes && watch.is_same_turn() && watch.thread.is_in_job()
                        })
                        .count()
                };
                let others_wait = worker.queue_len() > 0 || scheduler.injected() > 0;
                others_wait
                    && cpu >= COMPUTING.0
                    && (cpu >= COMPUTING.1 || !is_paused && computing() < scheduler.workers.len())
            }
        };
        if !is_due || !watch.is_same_turn() || !watch.thread.is_in_job() {
            return;
        }
        match scheduler.hand_over(index, term) {
            Ok(false) => {}
            Ok(true) => {
                let computes = matches!(doing, Doing::Computing(_));
                self.displaced.extend(self.watches[index].take().map(|watch| (watch, computes)));
                self.is_surveying = true;
                if !computes {
                    self.hurry_until = now + TICK;
                }
            }
            Err(error) => self.note_lack_of_thread(&error),
        }
    }

    /// Does what need not be done at every tick.
    fn survey(&mut self, now: Instant) {
        let scheduler = &self.handle.scheduler;
        let passed = now - std::mem::replace(&mut self.surveyed_at, now);
        self.displaced.retain(|(watch, _)| watch.is_same_turn() && watch.thread.is_in_job());
        // What such a job waits for takes real time, and may be a timer's work.
        let is_held = |(watch, _): &mut (Watch, bool)| watch.sample(now) == Doing::Sleeping;
        if scheduler.clock.is_paused() && self.displaced.iter_mut().any(is_held) {
            let passed = Duration::from_millis(passed.min(2 * SURVEY).as_millis() as u64);
            scheduler.clock.advance_to(scheduler.clock.now() + passed);
            scheduler.workers.iter().for_each(|worker| worker.reactor.wake());
        }
        let is_reporting = self.reporter.look(&self.handle, &scheduler.roster.present(), now);
        scheduler.reap_threads();
        let is_pacing = scheduler.clock.is_paused() && !self.displaced.is_empty();
        self.is_surveying = is_reporting || is_pacing || scheduler.spare_threads() > 0;
    }

    fn lacks_callers_worker(&self) -> bool {
        let scheduler = &self.handle.scheduler;
        scheduler.config.use_caller
            && scheduler.needs_thread_for(CALLERS_WORKER)
            && scheduler.workers[CALLERS_WORKER].role.status() == Status::Vacant
    }

    fn fill_callers_worker(&mut self) {
        if self.lacks_callers_worker()
            && let Err(error) = self.handle.scheduler.fill(CALLERS_WORKER)
        {
            self.note_lack_of_thread(&error);
        }
    }

    /// It goes past the logger, whose lock the job may be holding.
    fn note_lack_of_thread(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.has_lacked_thread, true) {
            let _ = RawStderr.write_str(&format!(
                "fiber-bridge: a worker of runtime {:?} needs another thread, and its jobs wait until \
                 the system allows one ({error}); check `ulimit -u` and the cgroup's pids.max\n",
                self.handle.name()
            ));
        }
    }
}
