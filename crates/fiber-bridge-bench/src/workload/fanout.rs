//! Equal clients each make one request after another. A request spawns three to five parts, which
//! compute for a moment, and joins them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::crowd;
use super::work::compute;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, percentile, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "fanout",
    size: (1_000, "clients"),
    metrics: &[
        Metric::rate("least served", "% of the median").target(Target::AtLeast(50.0)),
        Metric::new("p99 latency", "µs").target(Target::Peer(System::Go, 1.0)),
        Metric::rate("rate", "requests a second"),
    ],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::Threads, blocking::<Threads>).up_to(1_000),
        Entry::new(System::Go, |setup| tool::go("fanout", setup)),
    ],
    ..Workload::DEFAULT
};

const LENGTH: Duration = Duration::from_secs(1);
const PART_MICROS: u64 = 2;

/// The latencies of one client's requests. It is `None` if one of them had a wrong answer.
type Served = Option<Vec<Duration>>;

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    S::start(setup, move || {
        let start = Instant::now();
        let client = move || {
            let (mut latencies, mut sent) = (Vec::new(), start);
            while sent - start < LENGTH {
                let parts = 3 + latencies.len() % 3;
                let request =
                    move || crowd::sum::<S, _>(parts, |part| move || compute(part, PART_MICROS));
                (S::join(S::spawn(request)) == sum_below(parts)).then_some(())?;
                latencies.push(lap(&mut sent));
            }
            Some(latencies)
        };
        let clients: Vec<_> = (0..setup.size).map(|_| S::spawn(client)).collect();
        finish(start, clients.into_iter().map(S::join).collect())
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    S::start(setup, async move {
        let start = Instant::now();
        let client =
            |_| async move {
                let (mut latencies, mut sent) = (Vec::new(), start);
                while sent - start < LENGTH {
                    let parts = 3 + latencies.len() % 3;
                    let request = crowd::sum_async::<S, _>(parts, |part| async move {
                        compute(part, PART_MICROS)
                    });
                    (S::spawn(request).await.unwrap() == sum_below(parts)).then_some(())?;
                    latencies.push(lap(&mut sent));
                }
                Some(latencies)
            };
        let mut served = Vec::new();
        for client in (0..setup.size).map(client).map(S::spawn).collect::<Vec<_>>() {
            served.push(client.await.unwrap());
        }
        finish(start, served)
    })
}

/// The time since `last`, which becomes now.
fn lap(last: &mut Instant) -> Duration {
    let before = std::mem::replace(last, Instant::now());
    *last - before
}

fn finish(start: Instant, served: Vec<Served>) -> Result<Sample> {
    let elapsed = start.elapsed().as_secs_f64();
    ensure!(served.iter().all(Option::is_some), "a request had a wrong answer");
    let mut counts: Vec<_> = served.iter().flatten().map(Vec::len).collect();
    let mut latencies: Vec<_> = served.into_iter().flatten().flatten().collect();
    Ok(Sample::of([
        (
            "least served",
            100.0 * percentile(&mut counts, 0) as f64 / percentile(&mut counts, 50) as f64,
        ),
        ("p99 latency", percentile(&mut latencies, 99).as_secs_f64() * 1e6),
        ("rate", latencies.len() as f64 / elapsed),
    ]))
}
