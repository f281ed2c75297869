//! As many fibers as tasks yield, on one runtime.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fiber_bridge::{JoinHandle, fiber, task};

use super::crowd;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Blocking, Fibers};

pub const WORKLOAD: Workload = Workload {
    name: "share",
    size: (10_000, "of each"),
    metrics: &[Metric::new("imbalance", "times the other kind's turns").target(Target::AtMost(1.5))],
    entries: &[Entry::new(System::Fibers, measure)],
    ..Workload::DEFAULT
};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static IS_OVER: AtomicBool = AtomicBool::new(false);

fn measure(setup: Setup) -> Result<Sample> {
    let in_fiber = || {
        crowd::arrive();
        let turns =
            std::iter::repeat_with(fiber::yield_now).take_while(|()| !IS_OVER.load(Relaxed));
        turns.filter(|()| IS_COUNTING.load(Relaxed)).count()
    };
    let in_task = || async {
        let mut turns = (crowd::arrive(), 0).1;
        while !IS_OVER.load(Relaxed) {
            task::yield_now().await;
            turns += usize::from(IS_COUNTING.load(Relaxed));
        }
        turns
    };
    let (fibers, tasks): (Vec<_>, Vec<_>) = Fibers::start(setup, move || {
        let jobs =
            (0..setup.size).map(|_| (fiber::spawn(in_fiber), task::spawn(in_task()))).unzip();
        crowd::all_arrived::<Fibers>(2 * setup.size).map(|()| jobs)
    })?;
    IS_COUNTING.store(true, Relaxed);
    thread::sleep(Duration::from_secs(1));
    IS_OVER.store(true, Relaxed);
    let total =
        |jobs: Vec<JoinHandle<usize>>| jobs.into_iter().map(Fibers::join).sum::<usize>() as f64;
    let (fibers, tasks) = (total(fibers), total(tasks));
    ensure!(fibers.min(tasks) > 0.0, "one kind had no turn");
    Ok(Sample::of([("imbalance", fibers.max(tasks) / fibers.min(tasks))]))
}
