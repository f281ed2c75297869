//! A job starts batches of a thousand jobs that only return a number, and joins each.

use std::time::Instant;

use anyhow::Result;

use super::crowd;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, RunOnTokio, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "spawn",
    size: (500, "batches"),
    metrics: &[Metric::new("time", "ns a job").target(Target::BestPeer(5.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::SharedLocals, blocking::<Fibers>),
        Entry::new(System::KernelThreads, blocking::<Fibers>).up_to(100),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::RunOnTokio, blocking::<RunOnTokio>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::May, blocking::<May>),
        Entry::new(System::Threads, blocking::<Threads>).up_to(5),
        Entry::new(System::Go, |setup| tool::go("spawn", setup)),
    ],
    ..Workload::DEFAULT
};

const BATCH: usize = 1_000;

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    S::start(setup, move || {
        let start = Instant::now();
        let batch = |_| crowd::sum::<S, _>(BATCH, |index| move || index);
        finish(setup, start, (0..setup.size).map(batch).sum())
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    S::start(setup, async move {
        let start = Instant::now();
        let mut sum = 0;
        for _ in 0..setup.size {
            sum += crowd::sum_async::<S, _>(BATCH, |index| async move { index }).await;
        }
        finish(setup, start, sum)
    })
}

fn finish(setup: Setup, start: Instant, sum: u64) -> Result<Sample> {
    Sample::time_each(start, setup.size * BATCH).check(sum, setup.size as u64 * sum_below(BATCH))
}
