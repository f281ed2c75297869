//! The thread that notices when a job holds its worker, and has the worker handed over.
//!
//! It looks at the workers every [`TICK`] or [`RELAXED_TICK`] while any is busy, and sleeps when none
//! is. For one that is in the same turn twice it drives the reactor, and asks the kernel what the thread
//! is doing:
//!
//! - If it is asleep, the worker is handed over at once. That is also done if its turns are short,
//!   but it has slept through most of them while other jobs wait.
//! - If it is computing, that is done only after a while, and only if other jobs are waiting. So a
//!   spin-wait ends, but a batch of heavy jobs does not become a thread each.
//!
//! It runs none of the user's code but wakers, and takes no lock that a job can hold.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Handle;
use super::trim::Trimmer;
use super::watch::{Doing, Watch};
use crate::diagnostics::{QueueTimer, Reporter};
use crate::driver::Reactor;
use crate::scheduler::{Activity, CALLERS_WORKER, Count, MAX_STRIDE, Remote, Status, Term};
use crate::sys::thread::RawStderr;

const TICK: Duration = Duration::from_millis(1);
/// The tick while a thread may be asleep, and for a whole tick after a hand-over. Jobs that block
/// tend to come in crowds.
const HURRIED_TICK: Duration = Duration::from_micros(20);
/// The tick once no worker has been seen for a while with more than one job that runs, is ready, or waits
/// in its reactor. Nobody then waits for a hand-over, and each tick takes a job's core for some 30 µs.
const RELAXED_TICK: Duration = Duration::from_millis(4);
/// How often it looks for stalls, and at threads that have lost their workers.
const SURVEY: Duration = Duration::from_millis(10);
/// How long a wait for the disk may last. Most are for one of the kernel's locks, and end sooner.
const DISK_WAIT: Duration = Duration::from_millis(3);
/// How much CPU time a turn may take while others wait. The second holds once as many threads are
/// computing without a worker as there are workers.
const COMPUTING: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(100));
/// How long a thread may sleep under a paused clock, where tests count on their jobs' order.
const PAUSED_SLEEP: Duration = Duration::from_millis(20);

/// How far a worker has come since the last look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// It has had many turns, or was not seen then.
    Quick,
    Slow,
    /// It is in the same turn.
    Stuck,
}

struct Watchdog {
    handle: Handle,
    reporter: Reporter,
    /// For each worker.
    watches: Vec<Option<Watch>>,
    queue_timers: Vec<QueueTimer>,
    /// The turns that have lost their workers, and what each was doing then.
    displaced: Vec<(Watch, Doing)>,
    hurry_until: Instant,
    relax_from: Instant,
    surveyed_at: Instant,
    /// Until the next survey. It varies, so that they do not fall in step with a job that sleeps in a loop.
    period: Duration,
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
        queue_timers: vec![QueueTimer::default(); handle.workers()],
        displaced: Vec::new(),
        hurry_until: now,
        relax_from: now + SURVEY,
        surveyed_at: now,
        period: SURVEY,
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
                && scheduler.activities.present().is_empty()
        };
        let (mut trimmer, mut next_look, mut active_at) =
            (Trimmer::default(), Instant::now(), Instant::now());
        while !is_over() {
            let now = Instant::now();
            if now >= next_look {
                if self.look(now) {
                    active_at = now;
                }
                next_look = Instant::now() + self.tick(now);
            }

            let mut reactors = vec![&scheduler.alarm.reactor];
            for worker in
                scheduler.workers.iter().filter(|worker| worker.role.status() == Status::Vacant)
            {
                worker.reactor.drive();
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
            if Reactor::sleep_on_all(&reactors, duties.into_iter().flatten().min()) {
                scheduler.alarm.reactor.drive();
            }
            let was_rung = may_sleep && !scheduler.alarm.is_asleep.swap(false, SeqCst);
            if was_rung {
                active_at = Instant::now();
                (next_look, self.relax_from) =
                    (next_look.min(active_at + TICK), active_at + SURVEY);
            }
        }
        scheduler.dismiss_spares();
        scheduler.workers.iter().for_each(|worker| worker.reactor.close());
        scheduler.carriers.close();
        scheduler.alarm.reactor.close();
    }

    /// The time until the next look.
    fn tick(&mut self, now: Instant) -> Duration {
        let scheduler = &self.handle.scheduler;
        let is_shared = |worker: &Remote| {
            // A wait with a time limit is both.
            let waiting = worker.reactor.source_count().max(worker.reactor.timer_count());
            usize::from(worker.role.status() == Status::Busy) + worker.queue_len() + waiting > 1
        };
        // Asking takes locks, so it does not ask at every tick.
        if now + SURVEY / 2 >= self.relax_from
            && (scheduler.workers.iter().any(is_shared)
                || scheduler.injected() > 0
                || scheduler.config.use_caller
                || scheduler.clock.is_paused()
                || self.handle.parts().blocking.is_full())
        {
            self.relax_from = now + SURVEY;
        }
        match now {
            _ if now < self.hurry_until => HURRIED_TICK,
            _ if now < self.relax_from => TICK,
            _ => RELAXED_TICK,
        }
    }

    /// Looks at every worker, and says whether any is busy.
    fn look(&mut self, now: Instant) -> bool {
        let (scheduler, mut is_busy) = (self.handle.scheduler.clone(), false);
        for (index, worker) in scheduler.workers.iter().enumerate() {
            let (term, status) = worker.role.get();
            is_busy |= status == Status::Busy;
            self.queue_timers[index].look(
                worker,
                status == Status::Busy && scheduler.injected() > 0,
                now,
            );
            let holder = (status == Status::Busy).then(|| worker.holder(term)).flatten();
            let progress = self.follow(index, holder, now);
            let is_stuck = progress == Progress::Stuck;
            if progress != Progress::Quick {
                worker.is_late.store(true, Relaxed);
            }
            if worker.is_stuck.load(Relaxed) != is_stuck {
                worker.is_stuck.store(is_stuck, Relaxed);
            }
            if is_stuck {
                worker.reactor.drive_if_used();
            }
            // Many short sleeps hold a queue up as one long sleep does.
            if is_stuck || progress == Progress::Slow && self.others_wait(worker) {
                self.consider_hand_over(index, worker, term, now);
            }
        }
        self.handle.parts().blocking.relieve(|| self.handle.start_pool_thread());
        if now - self.surveyed_at >= if scheduler.clock.is_paused() { TICK } else { self.period } {
            self.period = SURVEY + TICK * (RandomState::new().hash_one(now) % 4) as u32;
            self.survey(now);
        }
        is_busy
    }

    /// Keeps a worker's watch up to date.
    fn follow(&mut self, index: usize, holder: Option<Arc<Activity>>, now: Instant) -> Progress {
        let last = self.watches[index].take();
        let Some(thread) = holder else { return Progress::Quick };
        let last = last.filter(|last| Arc::ptr_eq(&last.thread, &thread));
        let progress = match last.as_ref().map(|last| thread.get(Count::Turns) - last.turns) {
            Some(0) => Progress::Stuck,
            Some(turns) if turns < MAX_STRIDE.into() => Progress::Slow,
            _ => Progress::Quick,
        };
        let watch = self.watches[index].insert(match last {
            Some(same) if progress == Progress::Stuck => same,
            earlier => Watch::new(thread, earlier, now),
        });
        if progress == Progress::Quick && now < self.hurry_until {
            watch.sample(now);
        }
        progress
    }

    fn others_wait(&self, worker: &Remote) -> bool {
        worker.queue_len() > 0 || self.handle.scheduler.injected() > 0
    }

    fn consider_hand_over(&mut self, index: usize, worker: &Remote, term: Term, now: Instant) {
        let (scheduler, others_wait) = (&self.handle.scheduler, self.others_wait(worker));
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
                let computes = |(watch, doing): &&(Watch, Doing)| {
                    matches!(doing, Doing::Computing(_)) && watch.goes_on()
                };
                let computing = || self.displaced.iter().filter(computes).count();
                others_wait
                    && cpu >= COMPUTING.0
                    && (cpu >= COMPUTING.1 || !is_paused && computing() < scheduler.workers.len())
            }
        };
        if !is_due || !watch.goes_on() {
            return;
        }
        match scheduler.hand_over(index, term) {
            Ok(false) => {}
            Ok(true) => {
                self.displaced.extend(self.watches[index].take().map(|watch| (watch, doing)));
                self.is_surveying = true;
                if !matches!(doing, Doing::Computing(_)) {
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
        self.displaced.retain(|(watch, _)| watch.goes_on());
        // What such a job waits for takes real time, and may be a timer's work.
        let is_held = |(watch, _): &mut (Watch, Doing)| watch.sample(now) == Doing::Sleeping;
        if scheduler.clock.is_paused() && self.displaced.iter_mut().any(is_held) {
            let passed = Duration::from_millis(passed.min(2 * SURVEY).as_millis() as u64);
            scheduler.clock.advance_to(scheduler.clock.now() + passed);
            scheduler.workers.iter().for_each(|worker| worker.reactor.wake());
        }
        let sleepers = self.displaced.iter().filter(|(_, doing)| *doing == Doing::Sleeping);
        let sleepers = sleepers.map(|(watch, _)| &*watch.thread);
        let is_reporting = self.reporter.look(scheduler, sleepers, passed.min(2 * SURVEY), now);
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
