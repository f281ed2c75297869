//! Reports of jobs that hold their threads for long.
//!
//! A logger is the user's code, and its lock may be what the job is holding. So each batch of
//! reports is made on a thread of its own, and written straight to standard error if that is stuck.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::job::{JobInfo, JobKind};
use crate::scheduler::{Activity, Count, Scheduler};
use crate::sys::thread::RawStderr;
use crate::warn::warn;

/// How long a report may take before it is written without the logger.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// Short spells add up until there has been none for this long.
const SPELLS_APART: Duration = Duration::from_secs(1);

pub(crate) type OnStall = Arc<dyn Fn(&Stall) + Send + Sync>;

/// A job has held its kernel thread for longer than the
/// [`stall_threshold`](crate::runtime::Builder::stall_threshold).
///
/// [`on_stall`](crate::runtime::Builder::on_stall) gets one for each such turn. The log gets the first for
/// each place that spawns such jobs.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
///
/// let (report, reports) = mpsc::channel();
/// let runtime = fiber_bridge::Runtime::builder()
///     .stall_threshold(Duration::from_millis(10))
///     .on_stall(move |stall| _ = report.send(stall.job.id))
///     .build()?;
/// let (_release, released) = mpsc::channel::<()>();
/// let held = runtime.spawn_fiber(move || released.recv());
/// assert_eq!(reports.recv(), Ok(held.id()));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The runtime's name.
    pub runtime: String,
    /// The index of the worker that began the turn.
    pub worker: usize,
    /// The job that holds the thread.
    pub job: JobInfo,
    /// For how long it has.
    pub duration: Duration,
    /// Whether that is an estimate of the sum of many turns, each too short for a report, in which
    /// jobs from the place that spawned this one slept in the kernel.
    pub in_short_spells: bool,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stall { runtime, worker, job, duration, in_short_spells } = self;
        let how = if *in_short_spells { ", in short spells," } else { "" };
        let cure = match job.kind {
            JobKind::VirtualThread => {
                "start the thread under virtual_threads::disable if it often does this"
            }
            _ => "fiber::unblock is the place for such work",
        };
        write!(
            f,
            "a thread of worker {worker} of runtime {runtime:?} has been held for {duration:.1?}{how} by \
             {}. It is computing, or blocked in a way that this library cannot see. Other jobs go \
             on, on another thread; {cure}",
            job.label()
        )
    }
}

type Site = &'static Location<'static>;

/// A turn that is under way, and has been seen before.
struct Turn {
    job: JobInfo,
    /// When it was first seen, until it has been reported.
    since: Option<Instant>,
    /// For how long it has been seen asleep.
    slept: Duration,
}

pub(crate) struct Reporter {
    threshold: Duration,
    on_stall: Option<OnStall>,
    turns: HashMap<(u64, u64), Turn>,
    /// How long the turns that were too short for a report have slept, and when the last one ended.
    spells: HashMap<Site, (Duration, Instant)>,
    logged: HashSet<Site>,
    /// The batches that are being logged, and since when.
    pending: Vec<(thread::JoinHandle<()>, Instant, Vec<Stall>)>,
}

impl Reporter {
    pub(crate) fn new(threshold: Duration, on_stall: Option<OnStall>) -> Reporter {
        let (turns, spells, logged, pending) = Default::default();
        Reporter { threshold, on_stall, turns, spells, logged, pending }
    }

    /// Reports the turns that have lasted too long, and says whether it has to look again. The
    /// `sleepers` are taken to have slept for the time that has `passed` since the last look.
    pub(crate) fn look<'a>(
        &mut self,
        scheduler: &Arc<Scheduler>,
        sleepers: impl Iterator<Item = &'a Activity>,
        passed: Duration,
        now: Instant,
    ) -> bool {
        if self.threshold == Duration::MAX {
            return false;
        }
        let key = |thread: &Activity| (thread.serial, thread.get(Count::Turns));
        let (mut ended, mut held) = (std::mem::take(&mut self.turns), Vec::new());
        for thread in scheduler.activities.present() {
            let Some(job) = thread.running() else { continue };
            let (key, new) = (key(&thread), Turn { job, since: Some(now), slept: Duration::ZERO });
            let mut turn = ended.remove(&key).unwrap_or(new);
            let since = turn.since.take_if(|since| now - *since >= self.threshold);
            held.extend(since.map(|since| (turn.job.clone(), now - since, false)));
            self.turns.insert(key, turn);
        }
        for key in sleepers.map(key) {
            self.turns.entry(key).and_modify(|turn| turn.slept += passed);
        }

        self.spells.retain(|_, (_, last)| now - *last < SPELLS_APART);
        for turn in ended.into_values().filter(|turn| turn.since.is_some() && !turn.slept.is_zero())
        {
            let (slept, last) =
                self.spells.entry(turn.job.spawned_at).or_insert((Duration::ZERO, now));
            (*slept, *last) = (*slept + turn.slept, now);
            if *slept >= self.threshold {
                held.push((turn.job, std::mem::take(slept), true));
            }
        }

        held.retain(|(job, ..)| self.on_stall.is_some() || self.logged.insert(job.spawned_at));
        let stall = |(job, duration, in_short_spells): (JobInfo, _, _)| {
            let (runtime, worker) = (scheduler.config.name.clone(), job.worker.unwrap_or_default());
            Stall { runtime, worker, job, duration, in_short_spells }
        };
        let stalls: Vec<_> = held.into_iter().map(stall).collect();
        if !stalls.is_empty() {
            self.report(scheduler, stalls, now);
        }
        self.pending.retain(|(thread, since, stalls)| {
            let is_stuck = !thread.is_finished() && now - *since >= STUCK_AFTER;
            is_stuck.then(|| write_raw(stalls));
            !thread.is_finished() && !is_stuck
        });
        !self.pending.is_empty() || self.turns.values().any(|turn| turn.since.is_some())
    }

    fn report(&mut self, scheduler: &Arc<Scheduler>, stalls: Vec<Stall>, now: Instant) {
        let (own, on_stall, mut named) = (scheduler.clone(), self.on_stall.clone(), stalls.clone());
        let report = move || {
            let is_held =
                |job: &crate::job::Job| named.iter().any(|stall| stall.job.id == job.id());
            let jobs: HashMap<_, _> =
                own.registered().filter(is_held).map(|job| (job.id(), job)).collect();
            for stall in &mut named {
                let job = jobs.get(&stall.job.id);
                // It has been given that thread.
                if job.and_then(|job| job.thread()).is_some_and(|thread| thread.is_pinned()) {
                    continue;
                }
                stall.job.name = job.and_then(|job| job.present_name());
                let report =
                    || on_stall.as_ref().map_or_else(|| warn(&*stall), |report| report(stall));
                let _reported_by_the_hook = panic::catch_unwind(AssertUnwindSafe(report));
            }
        };
        match thread::Builder::new().name(format!("{}-stalls", scheduler.config.name)).spawn(report)
        {
            Ok(thread) if self.on_stall.is_none() => self.pending.push((thread, now, stalls)),
            Ok(_detached) => {}
            Err(_) => write_raw(&stalls),
        }
    }
}

fn write_raw(stalls: &[Stall]) {
    stalls.iter().for_each(|stall| _ = RawStderr.write_str(&format!("fiber-bridge: {stall}\n")));
}
