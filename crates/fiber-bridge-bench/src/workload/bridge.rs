//! Many synchronous calls at once, each of which waits for ten async sleeps. The time includes
//! the start of the runtime, and the making of its stacks or threads.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fiber_bridge::{fiber, time};
use generator::Gn;

use super::crowd;
use super::floor::STACK_WORDS;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, RunOnTokio, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "bridge",
    size: (5_000, "calls"),
    metrics: &[Metric::new("time", "ms in all").target(Target::Peer(System::Tokio, 5.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::SharedLocals, blocking::<Fibers>),
        Entry::new(System::KernelThreads, blocking::<Fibers>).up_to(Threads::MOST_JOBS),
        Entry::new(System::Prewarmed, prewarmed),
        Entry::new(System::Tasks, tasks),
        Entry::new(System::RunOnTokio, blocking::<RunOnTokio>),
        Entry::new(System::Tokio, spawn_blocking),
        Entry::new(System::May, blocking::<May>).up_to(May::MOST_JOBS),
        Entry::new(System::Threads, blocking::<Threads>).up_to(Threads::MOST_JOBS),
        Entry::new(System::Go, |setup| tool::go("bridge", setup)),
        Entry::new(System::Floor, bare).up_to(May::MOST_JOBS),
    ],
    ..Workload::DEFAULT
};

const SLEEPS: u32 = 10;
const SLEEP: Duration = Duration::from_millis(10);

/// Returns 1 if the call took as long as its sleeps should.
pub(super) fn call(sleep: impl Fn(Duration)) -> u64 {
    let start = Instant::now();
    (0..SLEEPS).for_each(|_| sleep(SLEEP));
    u64::from(start.elapsed() >= SLEEPS * SLEEP)
}

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    let start = Instant::now();
    let calls = S::start(setup, move || crowd::sum::<S, _>(setup.size, |_| || call(S::sleep)));
    finish(setup, start, calls)
}

fn prewarmed(setup: Setup) -> Result<Sample> {
    Fibers::start(setup, move || {
        let start = Instant::now();
        finish(setup, start, crowd::sum::<Fibers, _>(setup.size, |_| || call(Fibers::sleep)))
    })
}

fn tasks(setup: Setup) -> Result<Sample> {
    let start = Instant::now();
    let task = |_| async { call(|duration| fiber::block_on(time::sleep(duration))) };
    finish(setup, start, Tasks::start(setup, crowd::sum_async::<Tasks, _>(setup.size, task)))
}

fn spawn_blocking(setup: Setup) -> Result<Sample> {
    let start = Instant::now();
    let calls = Tokio::start(setup, async move {
        let job = || {
            let runtime = tokio::runtime::Handle::current();
            call(|duration| runtime.block_on(tokio::time::sleep(duration)))
        };
        let jobs: Vec<_> = (0..setup.size).map(|_| tokio::task::spawn_blocking(job)).collect();
        let mut calls = 0;
        for job in jobs {
            calls += job.await.unwrap();
        }
        calls
    });
    finish(setup, start, calls)
}

/// The last call cannot begin before `generator` has mapped a stack for each.
fn bare(setup: Setup) -> Result<Sample> {
    let start = Instant::now();
    let stack = |_| Gn::<()>::new_scoped_opt_local(STACK_WORDS, |_| ());
    let stacks: Vec<_> = (0..setup.size).map(stack).collect();
    finish(setup, start, call(thread::sleep) * stacks.len() as u64)
}

fn finish(setup: Setup, start: Instant, calls: u64) -> Result<Sample> {
    Sample::of([("time", start.elapsed().as_secs_f64() * 1e3)]).check(calls, setup.size as u64)
}
