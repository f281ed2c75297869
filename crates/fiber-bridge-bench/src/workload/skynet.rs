//! A tree of jobs with ten children a node. Leaves return their number, and nodes add them up.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, Tasks, Threads, Tokio};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "skynet",
    size: (1_000_000, "leaves"),
    metrics: &[Metric::new("time", "ns a leaf").target(Target::BestPeer(8.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::SharedLocals, blocking::<Fibers>),
        Entry::new(System::KernelThreads, blocking::<Fibers>).up_to(100_000),
        Entry::new(System::Tasks, asynchronous::<Tasks>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        // These two go through the tree breadth first, and so hold a stack for every job at once.
        Entry::new(System::May, blocking::<May>).up_to(10_000),
        Entry::new(System::Threads, blocking::<Threads>).up_to(1_000),
        Entry::new(System::Go, |setup| tool::go("skynet", setup)),
    ],
    ..Workload::DEFAULT
};

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    fn node<S: Blocking>(leaves: Range<u64>) -> u64 {
        if leaves.end - leaves.start == 1 {
            return leaves.start;
        }
        let children: Vec<_> = tenths(leaves).map(|part| S::spawn(|| node::<S>(part))).collect();
        children.into_iter().map(S::join).sum()
    }

    S::start(setup, move || {
        let start = Instant::now();
        finish(setup, start, node::<S>(0..setup.size as u64))
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    #[expect(clippy::manual_async_fn, reason = "a recursive `async fn` is not known to be `Send`")]
    fn node<S: Async>(leaves: Range<u64>) -> impl Future<Output = u64> + Send {
        async move {
            if leaves.end - leaves.start == 1 {
                return leaves.start;
            }
            let children: Vec<_> = tenths(leaves).map(|part| S::spawn(node::<S>(part))).collect();
            let mut sum = 0;
            for child in children {
                sum += child.await.unwrap();
            }
            sum
        }
    }

    S::start(setup, async move {
        let start = Instant::now();
        finish(setup, start, node::<S>(0..setup.size as u64).await)
    })
}

fn tenths(Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let step = (end - start).div_ceil(10);
    (start..end).step_by(step as usize).map(move |first| first..end.min(first + step))
}

fn finish(setup: Setup, start: Instant, sum: u64) -> Result<Sample> {
    Sample::time_each(start, setup.size).check(sum, sum_below(setup.size))
}
