//! A hundred jobs count up one number under one lock.

use std::time::Instant;

use anyhow::Result;
use fiber_bridge::sync::Mutex;

use super::crowd;
use crate::row::{Entry, Metric, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, Tasks, Threads, Tokio, Value};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "mutex",
    size: (10_000, "locks a job"),
    metrics: &[Metric::new("time", "ns a lock")],
    entries: &[
        Entry::new(System::Fibers, |setup| {
            let counter = shared(Mutex::new(0));
            blocking::<Fibers>(setup, || next(&mut counter.lock()))
        }),
        Entry::new(System::Tasks, |setup| {
            let counter = shared(Mutex::new(0));
            asynchronous::<Tasks, _>(setup, || async { next(&mut *counter.lock_async().await) })
        }),
        Entry::new(System::Tokio, |setup| {
            let counter = shared(tokio::sync::Mutex::new(0));
            asynchronous::<Tokio, _>(setup, || async { next(&mut *counter.lock().await) })
        }),
        Entry::new(System::May, |setup| {
            let counter = shared(may::sync::Mutex::new(0));
            blocking::<May>(setup, || next(&mut counter.lock().unwrap()))
        }),
        Entry::new(System::Threads, |setup| {
            let counter = shared(std::sync::Mutex::new(0));
            blocking::<Threads>(setup, || next(&mut counter.lock().unwrap()))
        }),
        Entry::new(System::Go, |setup| tool::go("mutex", setup)),
    ],
    ..Workload::DEFAULT
};

const JOBS: usize = 100;

fn shared<T>(lock: T) -> &'static T {
    Box::leak(Box::new(lock))
}

fn next(counter: &mut u64) -> u64 {
    std::mem::replace(counter, *counter + 1)
}

fn blocking<S: Blocking>(setup: Setup, draw: impl Fn() -> u64 + Copy + Value) -> Result<Sample> {
    let job = move |_| move || (0..setup.size).map(|_| draw()).sum();
    S::start(setup, move || finish(setup, Instant::now(), crowd::sum::<S, _>(JOBS, job)))
}

fn asynchronous<S: Async, F: Future<Output = u64> + Value>(
    setup: Setup,
    draw: impl Fn() -> F + Copy + Value,
) -> Result<Sample> {
    let task = move |_| async move {
        let mut sum = 0;
        for _ in 0..setup.size {
            sum += draw().await;
        }
        sum
    };
    S::start(setup, async move {
        finish(setup, Instant::now(), crowd::sum_async::<S, _>(JOBS, task).await)
    })
}

/// Each number must have been drawn once.
fn finish(setup: Setup, start: Instant, sum: u64) -> Result<Sample> {
    let locks = JOBS * setup.size;
    Sample::time_each(start, locks).check(sum, sum_below(locks))
}
