//! Many jobs each sleep once, for 1 to 1,000 ms. They have all started before the measurement
//! does, and the CPU time is that of waking each, its sleep, and its end.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::crowd::{self, Held};
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, percentile};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, Tasks, Threads, Tokio};
use crate::{gauge, tool};

const NO_WORSE: Target = Target::Peer(System::Tokio, 1.0);

pub const WORKLOAD: Workload = Workload {
    name: "timers",
    size: (100_000, "sleeps"),
    metrics: &[
        Metric::new("CPU", "ns a sleep").target(NO_WORSE),
        Metric::new("p50 lateness", "µs").target(NO_WORSE),
        Metric::new("p99 lateness", "µs").target(NO_WORSE),
    ],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::May, blocking::<May>).up_to(May::MOST_JOBS),
        Entry::new(System::Threads, blocking::<Threads>).up_to(Threads::MOST_JOBS),
        Entry::new(System::Go, |setup| tool::go("timers", setup)),
    ],
    ..Workload::DEFAULT
};

/// Goes through all thousand lengths, in a scattered order.
fn length(index: u64) -> Duration {
    Duration::from_millis(1 + index * 617 % 1_000)
}

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    S::start(setup, move || {
        let sleepers = Held::<S, _>::start(setup.size, |index, hold| {
            hold();
            let start = Instant::now();
            S::sleep(length(index));
            start.elapsed().checked_sub(length(index))
        })?;
        finish(gauge::cpu_time(), sleepers.finish())
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    S::start(setup, async move {
        let sleeper = |index| {
            let (release, released) = S::promise();
            let task = S::spawn(async move {
                crowd::arrive();
                released.await;
                let start = Instant::now();
                S::sleep(length(index)).await;
                start.elapsed().checked_sub(length(index))
            });
            (release, task)
        };
        let (releases, tasks): (Vec<_>, Vec<_>) = (0..setup.size as u64).map(sleeper).unzip();
        crowd::all_arrived_async::<S>(setup.size).await?;
        let before = gauge::cpu_time();
        releases.into_iter().for_each(|release| release(0));
        let mut lateness = Vec::with_capacity(setup.size);
        for task in tasks {
            lateness.push(task.await.unwrap());
        }
        finish(before, lateness)
    })
}

fn finish(before: Duration, mut lateness: Vec<Option<Duration>>) -> Result<Sample> {
    let cpu = (gauge::cpu_time() - before).as_nanos() as f64 / lateness.len() as f64;
    ensure!(lateness.iter().all(Option::is_some), "a sleep ended early");
    let mut at = |percent| percentile(&mut lateness, percent).unwrap().as_secs_f64() * 1e6;
    Ok(Sample::of([("CPU", cpu), ("p50 lateness", at(50)), ("p99 lateness", at(99))]))
}
