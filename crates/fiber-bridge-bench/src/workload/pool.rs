//! Jobs that compute on what they get from channels: side by side on one, or one after another.

use std::time::{Duration, Instant};

use anyhow::Result;
use fiber_bridge::channel::bounded;

use super::channel::{Put, PutAsync, Take, TakeAsync};
use super::work::compute;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, Tasks, Threads, Tokio};
use crate::tool;

const CAPACITY: usize = 64;
/// Tells a member of the pool to end.
const END: u64 = u64::MAX;
const POOL_MICROS: u64 = 2_000;
const STAGE_MICROS: u64 = 100;
/// The pipelines that are timed, one after another.
const STAGES: [usize; 3] = [2, 3, 4];
/// The jobs start before their work does, as a service's do.
const SETTLE: Duration = Duration::from_millis(20);

/// A job for each worker reads one channel.
pub const WORKLOAD: Workload = Workload {
    name: "pool",
    size: (400, "messages"),
    metrics: &[Metric::new("time", "ns a message").target(Target::Peer(System::Threads, 0.91))],
    entries: &[
        Entry::new(System::Fibers, |setup| pool::<Fibers>(setup, bounded(CAPACITY))),
        Entry::new(System::Tasks, |setup| pool_async::<Tasks>(setup, bounded(CAPACITY))),
        Entry::new(System::Tokio, |setup| {
            pool_async::<Tokio>(setup, async_channel::bounded(CAPACITY))
        }),
        Entry::new(System::Threads, |setup| {
            pool::<Threads>(setup, crossbeam_channel::bounded(CAPACITY))
        }),
        Entry::new(System::Go, |setup| tool::go("pool", setup)),
    ],
    ..Workload::DEFAULT
};

/// Stages pass each message on.
pub const PIPELINE: Workload = Workload {
    name: "pipeline",
    size: (1_000, "messages"),
    metrics: &[
        Metric::new("time", "ns a message and stage").target(Target::Peer(System::Threads, 0.87))
    ],
    entries: &[
        Entry::new(System::Fibers, |setup| pipeline::<Fibers, _, _>(setup, bounded)),
        Entry::new(System::Tasks, |setup| pipeline_async::<Tasks, _, _>(setup, bounded)),
        Entry::new(System::Tokio, |setup| {
            pipeline_async::<Tokio, _, _>(setup, tokio::sync::mpsc::channel)
        }),
        Entry::new(System::Threads, |setup| {
            pipeline::<Threads, _, _>(setup, std::sync::mpsc::sync_channel)
        }),
        Entry::new(System::Go, |setup| tool::go("pipeline", setup)),
    ],
    ..Workload::DEFAULT
};

fn messages(setup: Setup) -> impl Iterator<Item = u64> {
    (0..setup.size as u64).chain(std::iter::repeat_n(END, setup.workers))
}

fn pool<S: Blocking>(
    setup: Setup,
    (mut sender, receiver): (impl Put, impl Take + Clone),
) -> Result<Sample> {
    S::start(setup, move || {
        let member = |_| {
            let mut receiver = receiver.clone();
            let inbox = std::iter::repeat_with(move || receiver.take())
                .take_while(|&message| message != END);
            S::spawn(|| inbox.map(|message| compute(message, POOL_MICROS)).sum::<u64>())
        };
        let members: Vec<_> = (0..setup.workers).map(member).collect();
        S::sleep(SETTLE);
        let start = Instant::now();
        messages(setup).for_each(|message| sender.put(message));
        let sum = members.into_iter().map(S::join).sum();
        Sample::time_each(start, setup.size).check(sum, sum_below(setup.size))
    })
}

fn pool_async<S: Async>(
    setup: Setup,
    (mut sender, receiver): (impl PutAsync, impl TakeAsync + Clone),
) -> Result<Sample> {
    S::start(setup, async move {
        let member = move |_| {
            let mut receiver = receiver.clone();
            S::spawn(async move {
                let mut sum = 0;
                while let Some(message) =
                    Some(receiver.take().await).filter(|&message| message != END)
                {
                    sum += compute(message, POOL_MICROS);
                }
                sum
            })
        };
        let members: Vec<_> = (0..setup.workers).map(member).collect();
        S::sleep(SETTLE).await;
        let (start, mut sum) = (Instant::now(), 0);
        for message in messages(setup) {
            sender.put(message).await;
        }
        for member in members {
            sum += member.await.unwrap();
        }
        Sample::time_each(start, setup.size).check(sum, sum_below(setup.size))
    })
}

fn pipeline<S: Blocking, P: Put, T: Take>(
    setup: Setup,
    channel: fn(usize) -> (P, T),
) -> Result<Sample> {
    S::start(setup, move || {
        let (start, mut sum, numbers) = (Instant::now(), 0, 0..setup.size as u64);
        for stages in STAGES {
            let ((mut first, mut inbox), all) = (channel(CAPACITY), numbers.clone());
            S::spawn(move || all.for_each(|number| first.put(compute(number, STAGE_MICROS))));
            for _ in 2..stages {
                let ((mut outbox, next), all) = (channel(CAPACITY), numbers.clone());
                let mut own = std::mem::replace(&mut inbox, next);
                S::spawn(move || all.for_each(|_| outbox.put(compute(own.take(), STAGE_MICROS))));
            }
            sum += numbers.clone().map(|_| compute(inbox.take(), STAGE_MICROS)).sum::<u64>();
        }
        finish_pipeline(setup, start, sum)
    })
}

fn pipeline_async<S: Async, P: PutAsync, T: TakeAsync>(
    setup: Setup,
    channel: fn(usize) -> (P, T),
) -> Result<Sample> {
    S::start(setup, async move {
        let (start, mut sum) = (Instant::now(), 0);
        for stages in STAGES {
            let (mut first, mut inbox) = channel(CAPACITY);
            drop(S::spawn(async move {
                for number in 0..setup.size as u64 {
                    first.put(compute(number, STAGE_MICROS)).await;
                }
            }));
            for _ in 2..stages {
                let (mut outbox, next) = channel(CAPACITY);
                let mut own = std::mem::replace(&mut inbox, next);
                drop(S::spawn(async move {
                    for _ in 0..setup.size {
                        outbox.put(compute(own.take().await, STAGE_MICROS)).await;
                    }
                }));
            }
            for _ in 0..setup.size {
                sum += compute(inbox.take().await, STAGE_MICROS);
            }
        }
        finish_pipeline(setup, start, sum)
    })
}

fn finish_pipeline(setup: Setup, start: Instant, sum: u64) -> Result<Sample> {
    let sample = Sample::time_each(start, setup.size * STAGES.iter().sum::<usize>());
    sample.check(sum, STAGES.len() as u64 * sum_below(setup.size))
}
