//! Four jobs send numbers to four others, through one channel of capacity 128.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use fiber_bridge::channel::bounded;

use super::channel::{Put, PutAsync, Take, TakeAsync};
use super::crowd;
use crate::row::{Entry, Metric, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "mpmc",
    size: (250_000, "sends a job"),
    metrics: &[Metric::new("time", "ns a message")],
    entries: &[
        Entry::new(System::Fibers, |setup| blocking::<Fibers>(setup, bounded(CAPACITY))),
        Entry::new(System::Tasks, |setup| asynchronous::<Tasks>(setup, bounded(CAPACITY))),
        Entry::new(System::OursOnThreads, |setup| blocking::<Threads>(setup, bounded(CAPACITY))),
        Entry::new(System::Tokio, |setup| {
            let (sender, receiver) = tokio::sync::mpsc::channel(CAPACITY);
            asynchronous::<Tokio>(setup, (sender, Arc::new(tokio::sync::Mutex::new(receiver))))
        }),
        Entry::new(System::AsyncChannel, |setup| {
            asynchronous::<Tokio>(setup, async_channel::bounded(CAPACITY))
        }),
        // may has no bounded channel, so its senders never wait.
        Entry::new(System::May, |setup| blocking::<May>(setup, may::sync::mpmc::channel())),
        Entry::new(System::Threads, |setup| {
            let (sender, receiver) = std::sync::mpsc::sync_channel(CAPACITY);
            blocking::<Threads>(setup, (sender, Arc::new(std::sync::Mutex::new(receiver))))
        }),
        Entry::new(System::Crossbeam, |setup| {
            blocking::<Threads>(setup, crossbeam_channel::bounded(CAPACITY))
        }),
        Entry::new(System::Go, |setup| tool::go("mpmc", setup)),
    ],
    ..Workload::DEFAULT
};

const PAIRS: usize = 4;
const CAPACITY: usize = 128;

fn blocking<S: Blocking>(
    setup: Setup,
    channel: (impl Put + Clone, impl Take + Clone),
) -> Result<Sample> {
    let job = move |index| {
        let (mut sender, mut receiver) = channel.clone();
        move || {
            let mut received = 0;
            for number in 0..setup.size as u64 {
                match index % 2 {
                    0 => sender.put(number),
                    _ => received += receiver.take(),
                }
            }
            received
        }
    };
    S::start(setup, move || finish(setup, Instant::now(), crowd::sum::<S, _>(2 * PAIRS, job)))
}

fn asynchronous<S: Async>(
    setup: Setup,
    channel: (impl PutAsync + Clone, impl TakeAsync + Clone),
) -> Result<Sample> {
    let task = move |index| {
        let (mut sender, mut receiver) = channel.clone();
        async move {
            let mut received = 0;
            for number in 0..setup.size as u64 {
                match index % 2 {
                    0 => sender.put(number).await,
                    _ => received += receiver.take().await,
                }
            }
            received
        }
    };
    S::start(setup, async move {
        finish(setup, Instant::now(), crowd::sum_async::<S, _>(2 * PAIRS, task).await)
    })
}

fn finish(setup: Setup, start: Instant, sum: u64) -> Result<Sample> {
    Sample::time_each(start, PAIRS * setup.size).check(sum, PAIRS as u64 * sum_below(setup.size))
}
