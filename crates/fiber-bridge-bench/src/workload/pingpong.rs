//! A job and one that it spawns pass a number to and fro, through two channels of capacity 1.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use fiber_bridge::channel::bounded;

use super::channel::{Put, PutAsync, Take, TakeAsync};
use super::floor;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, RunOnTokio, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "pingpong",
    size: (500_000, "round trips"),
    metrics: &[Metric::new("time", "ns a round trip").target(Target::BestPeer(2.0))],
    entries: &[
        Entry::new(System::Fibers, |setup| blocking::<Fibers, _, _>(setup, bounded)),
        Entry::new(System::SharedLocals, |setup| blocking::<Fibers, _, _>(setup, bounded)),
        Entry::new(System::KernelThreads, |setup| blocking::<Fibers, _, _>(setup, bounded))
            .up_to(10_000),
        Entry::new(System::Tasks, |setup| asynchronous::<Tasks, _, _>(setup, bounded)),
        Entry::new(System::RunOnTokio, |setup| blocking::<RunOnTokio, _, _>(setup, bounded)),
        Entry::new(System::Tokio, |setup| {
            asynchronous::<Tokio, _, _>(setup, tokio::sync::mpsc::channel)
        }),
        // may has no bounded channel. This one has many senders and receivers, as ours has.
        Entry::new(System::May, |setup| {
            blocking::<May, _, _>(setup, |_| may::sync::mpmc::channel())
        }),
        Entry::new(System::Threads, |setup| {
            blocking::<Threads, _, _>(setup, std::sync::mpsc::sync_channel)
        })
        .up_to(20_000),
        Entry::new(System::Go, |setup| tool::go("pingpong", setup)),
        Entry::new(System::Floor, bare),
    ],
    ..Workload::DEFAULT
};

pub(super) fn blocking<S: Blocking, P: Put, T: Take>(
    setup: Setup,
    channel: fn(usize) -> (P, T),
) -> Result<Sample> {
    S::start(setup, move || {
        let ((mut ping, mut pinged), (mut pong, mut ponged)) = (channel(1), channel(1));
        let start = Instant::now();
        let partner = S::spawn(move || (0..setup.size).for_each(|_| pong.put(pinged.take() + 1)));
        let mut number = 0;
        for _ in 0..setup.size {
            ping.put(number);
            number = ponged.take();
        }
        S::join(partner);
        Sample::time_each(start, setup.size).check(number, setup.size as u64)
    })
}

/// Each turn takes the number from under a lock, and puts the next one there. Nobody has to be woken.
fn bare(setup: Setup) -> Result<Sample> {
    let channel = Mutex::new(Some(0));
    let turn = || {
        let number = channel.lock().unwrap().take();
        *channel.lock().unwrap() = number.map(|number| number + 1);
    };
    let (mut coroutines, start) = (floor::coroutines(setup, 2, &turn)?, Instant::now());
    floor::run(&mut coroutines);
    let sample = Sample::time_each(start, setup.size);
    sample.check(channel.lock().unwrap().unwrap_or(0), 2 * setup.size as u64)
}

fn asynchronous<S: Async, P: PutAsync, T: TakeAsync>(
    setup: Setup,
    channel: fn(usize) -> (P, T),
) -> Result<Sample> {
    S::start(setup, async move {
        let ((mut ping, mut pinged), (mut pong, mut ponged)) = (channel(1), channel(1));
        let start = Instant::now();
        let partner = S::spawn(async move {
            for _ in 0..setup.size {
                pong.put(pinged.take().await + 1).await;
            }
        });
        let mut number = 0;
        for _ in 0..setup.size {
            ping.put(number).await;
            number = ponged.take().await;
        }
        partner.await.unwrap();
        Sample::time_each(start, setup.size).check(number, setup.size as u64)
    })
}
