//! A job sleeps for 2 ms beside one that yields every 5 ms, after a burst of quick turns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::work::spin;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "punctual",
    size: (20, "sleeps"),
    workers: 1,
    metrics: &[Metric::new("worst lateness", "ms").target(Target::AtMost(10.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::Threads, blocking::<Threads>),
        Entry::new(System::Go, |setup| tool::go("punctual", setup)),
    ],
    ..Workload::DEFAULT
};

const QUICK_TURNS: usize = 10_000;
const SLEEP: Duration = Duration::from_millis(2);
const SLICE: Duration = Duration::from_millis(5);

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    let once = |_| {
        (0..QUICK_TURNS).for_each(|_| S::yield_now());
        let (start, sleeping) = (Instant::now(), Arc::new(()));
        let held = sleeping.clone();
        let sleeper = S::spawn(move || (S::sleep(SLEEP), start.elapsed(), drop(held)).1);
        while (S::yield_now(), Arc::strong_count(&sleeping)).1 > 1 {
            spin(SLICE);
        }
        S::join(sleeper)
    };
    finish(S::start(setup, move || (0..setup.size).map(once).collect()))
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    finish(S::start(setup, async move {
        let mut sleeps = Vec::new();
        for _ in 0..setup.size {
            for _ in 0..QUICK_TURNS {
                S::yield_now().await;
            }
            let (start, sleeping) = (Instant::now(), Arc::new(()));
            let held = sleeping.clone();
            let sleeper =
                S::spawn(async move { (S::sleep(SLEEP).await, start.elapsed(), drop(held)).1 });
            while (S::yield_now().await, Arc::strong_count(&sleeping)).1 > 1 {
                spin(SLICE);
            }
            sleeps.push(sleeper.await.unwrap());
        }
        sleeps
    }))
}

fn finish(sleeps: Vec<Duration>) -> Result<Sample> {
    let lateness: Option<Vec<_>> = sleeps.iter().map(|sleep| sleep.checked_sub(SLEEP)).collect();
    let worst = lateness.context("a sleep ended early")?.into_iter().max().unwrap_or_default();
    Ok(Sample::of([("worst lateness", worst.as_secs_f64() * 1e3)]))
}
