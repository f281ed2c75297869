//! The memory that a sleeping job takes.

use std::time::Duration;

use anyhow::Result;

use super::crowd;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, Tasks, Threads, Tokio};
use crate::{gauge, tool};

pub const WORKLOAD: Workload = Workload {
    name: "parked",
    size: (100_000, "jobs"),
    stack_size: Some(256 * 1024),
    metrics: &[Metric::new("memory", "bytes a job").target(Target::AtMost(9_500.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::SharedLocals, blocking::<Fibers>),
        Entry::new(System::KernelThreads, blocking::<Fibers>).up_to(Threads::MOST_JOBS),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::May, blocking::<May>).up_to(May::MOST_JOBS),
        Entry::new(System::Threads, blocking::<Threads>).up_to(Threads::MOST_JOBS),
        Entry::new(System::Go, |setup| tool::go("parked", setup)),
    ],
    ..Workload::DEFAULT
};

pub const MILLION: Workload = Workload {
    name: "million",
    size: (1_000_000, "jobs"),
    entries: &[Entry::new(System::Fibers, blocking::<Fibers>)],
    ..WORKLOAD
};

const HOUR: Duration = Duration::from_secs(3600);

/// Puts `count` jobs to sleep for longer than the process lives.
pub(super) fn park<S: Blocking>(count: usize) -> Result<()> {
    for _ in 0..count {
        S::spawn(|| {
            crowd::arrive();
            S::sleep(HOUR);
        });
    }
    crowd::all_arrived::<S>(count)
}

/// Puts `count` tasks to sleep for longer than the process lives.
pub(super) async fn park_async<S: Async>(count: usize) -> Result<()> {
    for _ in 0..count {
        drop(S::spawn(async {
            crowd::arrive();
            S::sleep(HOUR).await;
        }));
    }
    crowd::all_arrived_async::<S>(count).await
}

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    let before = gauge::memory();
    S::start(setup, move || park::<S>(setup.size))?;
    Ok(finish(setup, before))
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    let before = gauge::memory();
    S::start(setup, park_async::<S>(setup.size))?;
    Ok(finish(setup, before))
}

fn finish(setup: Setup, before: f64) -> Sample {
    Sample::of([("memory", (gauge::memory() - before) / setup.size as f64)])
}
