//! A hundred jobs on one worker yield to each other.

use std::cell::Cell;
use std::time::Instant;

use anyhow::Result;

use super::{crowd, floor};
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, RunOnTokio, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "yield",
    size: (20_000, "yields a job"),
    workers: 1,
    metrics: &[Metric::new("time", "ns a yield").target(Target::Peer(System::Tokio, 1.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::SharedLocals, blocking::<Fibers>),
        Entry::new(System::KernelThreads, blocking::<Fibers>).up_to(200),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::RunOnTokio, blocking::<RunOnTokio>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::May, blocking::<May>),
        Entry::new(System::Threads, blocking::<Threads>).up_to(2_000),
        Entry::new(System::Go, |setup| tool::go("yield", setup)),
        Entry::new(System::Floor, bare),
        Entry::new(System::SharedFloor, bare),
    ],
    ..Workload::DEFAULT
};

const JOBS: usize = 100;

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    let job = move || {
        let mut yields = 0;
        for _ in 0..setup.size {
            S::yield_now();
            yields += 1;
        }
        yields
    };
    S::start(setup, move || {
        let start = Instant::now();
        finish(setup, start, crowd::sum::<S, _>(JOBS, |_| job))
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    let task = move |_| async move {
        let mut yields = 0;
        for _ in 0..setup.size {
            S::yield_now().await;
            yields += 1;
        }
        yields
    };
    S::start(setup, async move {
        let start = Instant::now();
        finish(setup, start, crowd::sum_async::<S, _>(JOBS, task).await)
    })
}

fn bare(setup: Setup) -> Result<Sample> {
    let yields = Cell::new(0);
    let turn = || yields.set(yields.get() + 1);
    let (mut coroutines, start) = (floor::coroutines(setup, JOBS, &turn)?, Instant::now());
    floor::run(&mut coroutines);
    finish(setup, start, yields.get())
}

fn finish(setup: Setup, start: Instant, yields: u64) -> Result<Sample> {
    Sample::time_each(start, JOBS * setup.size).check(yields, (JOBS * setup.size) as u64)
}
