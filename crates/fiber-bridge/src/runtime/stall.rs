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

use super::Handle;
use crate::job::{JobId, JobInfo};
use crate::scheduler::{Activity, Count};
use crate::sys::thread::RawStderr;
use crate::warn::warn;

/// How long a report may take before it is written without the logger.
const STUCK_AFTER: Duration = Duration::from_secs(1);

pub(super) type OnStall = Arc<dyn Fn(&Stall) + Send + Sync>;

/// A job has held its kernel thread for longer than the
/// [`stall_threshold`](super::Builder::stall_threshold).
///
/// [`on_stall`](super::Builder::on_stall) gets one for each such turn. The log gets the first for
/// each place that spawns such jobs.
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
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stall { runtime, worker, job, duration } = self;
        write!(
            f,
            "a thread of worker {worker} of runtime {runtime:?} has been held for {duration:.1?} by \
             {}. It is computing, or blocked in a way that this library cannot see. Other jobs go \
             on, on another thread; fiber::unblock is the place for such work",
            job.label()
        )
    }
}

pub(super) struct Reporter {
    threshold: Duration,
    on_stall: Option<OnStall>,
    /// The turns that are under way, each with when it was first seen until it has been reported.
    turns: HashMap<(JobId, u64), Option<Instant>>,
    logged: HashSet<&'static Location<'static>>,
    /// The batches that are being logged, and since when.
    pending: Vec<(thread::JoinHandle<()>, Instant, Vec<Stall>)>,
}

impl Reporter {
    pub(super) fn new(threshold: Duration, on_stall: Option<OnStall>) -> Reporter {
        let (turns, logged, pending) = Default::default();
        Reporter { threshold, on_stall, turns, logged, pending }
    }

    /// Reports the turns that have lasted too long, and says whether it has to look again.
    pub(super) fn look(
        &mut self,
        handle: &Handle,
        threads: &[Arc<Activity>],
        now: Instant,
    ) -> bool {
        let (last, mut stalls) = (std::mem::take(&mut self.turns), Vec::new());
        for thread in threads.iter().filter(|_| self.threshold != Duration::MAX) {
            let Some(job) = thread.running() else { continue };
            let turn = (job.id, thread.get(Count::Turns));
            let mut since = last.get(&turn).copied().unwrap_or(Some(now));
            if let Some(since) = since.take_if(|since| now - *since >= self.threshold)
                && (self.on_stall.is_some() || self.logged.insert(job.spawned_at))
            {
                let runtime = handle.name().into();
                stalls.push(Stall { runtime, worker: thread.worker, job, duration: now - since });
            }
            self.turns.insert(turn, since);
        }
        if !stalls.is_empty() {
            self.report(handle, stalls, now);
        }
        self.pending.retain(|(thread, since, stalls)| {
            let is_stuck = !thread.is_finished() && now - *since >= STUCK_AFTER;
            is_stuck.then(|| write_raw(stalls));
            !thread.is_finished() && !is_stuck
        });
        !self.pending.is_empty() || self.turns.values().any(Option::is_some)
    }

    fn report(&mut self, handle: &Handle, stalls: Vec<Stall>, now: Instant) {
        let (own, on_stall, mut named) = (handle.clone(), self.on_stall.clone(), stalls.clone());
        let report = move || {
            let has_name = |job: &crate::job::Job| job.name().is_some();
            let names: HashMap<_, _> = own
                .scheduler
                .enrolled()
                .filter(has_name)
                .map(|job| (job.id(), job.name().cloned()))
                .collect();
            for stall in &mut named {
                stall.job.name = names.get(&stall.job.id).cloned().flatten();
                let report =
                    || on_stall.as_ref().map_or_else(|| warn(&*stall), |report| report(stall));
                let _reported_by_the_hook = panic::catch_unwind(AssertUnwindSafe(report));
            }
        };
        match thread::Builder::new().name(format!("{}-stalls", handle.name())).spawn(report) {
            Ok(thread) if self.on_stall.is_none() => self.pending.push((thread, now, stalls)),
            Ok(_detached) => {}
            Err(_) => write_raw(&stalls),
        }
    }
}

fn write_raw(stalls: &[Stall]) {
    stalls.iter().for_each(|stall| _ = RawStderr.write_str(&format!("fiber-bridge: {stall}\n")));
}
