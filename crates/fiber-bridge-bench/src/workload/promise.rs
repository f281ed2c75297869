//! A job asks a plain thread for a value and waits for it, over and over.

use std::thread;
use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Sender;

use super::sample::sum_below;
use super::{Entry, Metric, Sample, Setup, Target, Workload};
use crate::system::{
    Async, Blocking, Fibers, May, RunOnTokio, System, Tasks, Threads, Tokio, Value,
};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "promise",
    size: (20_000, "round trips"),
    metrics: &[Metric::new("time", "ns a round trip").target(Target::Peer(System::Tokio, 3.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::RunOnTokio, blocking::<RunOnTokio>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::May, blocking::<May>),
        Entry::new(System::Threads, blocking::<Threads>),
        Entry::new(System::Go, |setup| tool::go("promise", setup)),
    ],
    ..Workload::DEFAULT
};

/// Starts the thread that answers each request with its number.
fn answerer<F: FnOnce(u64) + Value>() -> Sender<F> {
    let (requests, inbox) = crossbeam_channel::unbounded::<F>();
    thread::spawn(move || inbox.into_iter().zip(0..).for_each(|(set, number)| set(number)));
    requests
}

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    let requests = answerer();
    S::start(setup, move || {
        let start = Instant::now();
        let mut sum = 0;
        for _ in 0..setup.size {
            let (set, wait) = S::promise();
            requests.send(set).unwrap();
            sum += wait();
        }
        Sample::time_each(start, setup.size).check(sum, sum_below(setup.size))
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    let requests = answerer();
    S::start(setup, async move {
        let start = Instant::now();
        let mut sum = 0;
        for _ in 0..setup.size {
            let (set, answer) = S::promise();
            requests.send(set).unwrap();
            sum += answer.await;
        }
        Sample::time_each(start, setup.size).check(sum, sum_below(setup.size))
    })
}
