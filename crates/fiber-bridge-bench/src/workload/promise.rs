//! A job asks a plain thread for a value and waits for it, over and over.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, RunOnTokio, Tasks, Threads, Tokio, Value};
use crate::{gauge, tool};

pub const WORKLOAD: Workload = Workload {
    name: "promise",
    size: (20_000, "round trips"),
    metrics: &[Metric::new("time", "ns a round trip").target(Target::Peer(System::Tokio, 3.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers, 0>),
        Entry::new(System::Tasks, asynchronous::<Tasks, 0>),
        Entry::new(System::RunOnTokio, blocking::<RunOnTokio, 0>),
        Entry::new(System::Tokio, asynchronous::<Tokio, 0>),
        Entry::new(System::May, blocking::<May, 0>),
        Entry::new(System::Threads, blocking::<Threads, 0>),
        Entry::new(System::Go, |setup| tool::go("promise", setup)),
        Entry::new(System::Floor, bare),
    ],
    ..Workload::DEFAULT
};

/// The same, with answers that come too late for anybody to spin for them.
pub const SLOW: Workload = Workload {
    name: "promise-slow",
    size: (1_000, "round trips"),
    metrics: &[Metric::new("time", "ns a round trip"), Metric::new("CPU", "ns a round trip")],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers, 200>),
        Entry::new(System::Tokio, asynchronous::<Tokio, 200>),
        Entry::new(System::Threads, blocking::<Threads, 200>),
    ],
    ..Workload::DEFAULT
};

/// Starts the thread that answers each request with its number, after a sleep of `micros`.
fn answerer<F: FnOnce(u64) + Value>(micros: u64) -> Sender<F> {
    let (requests, inbox) = mpsc::channel::<F>();
    let answer = move |(set, number): (F, u64)| {
        thread::sleep(Duration::from_micros(micros));
        set(number);
    };
    thread::spawn(move || inbox.into_iter().zip(0..).for_each(answer));
    requests
}

fn blocking<S: Blocking, const MICROS: u64>(setup: Setup) -> Result<Sample> {
    let requests = answerer(MICROS);
    S::start(setup, move || {
        let (start, mut sum) = ((Instant::now(), gauge::cpu_time()), 0);
        for _ in 0..setup.size {
            let (set, wait) = S::promise();
            requests.send(set).unwrap();
            sum += wait();
        }
        finish(setup, start, sum)
    })
}

fn asynchronous<S: Async, const MICROS: u64>(setup: Setup) -> Result<Sample> {
    let requests = answerer(MICROS);
    S::start(setup, async move {
        let (start, mut sum) = ((Instant::now(), gauge::cpu_time()), 0);
        for _ in 0..setup.size {
            let (set, answer) = S::promise();
            requests.send(set).unwrap();
            sum += answer.await;
        }
        finish(setup, start, sum)
    })
}

/// A plain thread asks, and never sleeps. It only yields, in case the two share a core.
fn bare(setup: Setup) -> Result<Sample> {
    let requests = answerer(0);
    let (start, mut sum) = ((Instant::now(), gauge::cpu_time()), 0);
    for _ in 0..setup.size {
        let answer = Arc::new(OnceLock::new());
        let slot = answer.clone();
        requests.send(move |number| slot.set(number).unwrap()).unwrap();
        sum += loop {
            match answer.get() {
                Some(&number) => break number,
                None => thread::yield_now(),
            }
        };
    }
    finish(setup, start, sum)
}

fn finish(setup: Setup, (start, cpu): (Instant, Duration), sum: u64) -> Result<Sample> {
    let each = |time: Duration| time.as_nanos() as f64 / setup.size as f64;
    let sample =
        Sample::of([("time", each(start.elapsed())), ("CPU", each(gauge::cpu_time() - cpu))]);
    sample.check(sum, sum_below(setup.size))
}
