//! Bare tasks of multi-thread tokio each wait ten times in `block_on`, which takes a thread of
//! tokio's pool for every task. The first burst finds that pool empty, and the second full.

use std::time::Instant;

use anyhow::Result;
use fiber_bridge::fiber;
use tokio::runtime::{Builder, Runtime};

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Blocking, Threads, Tokio};
use crate::workload::{bridge, crowd};
use crate::{gauge, tool};

pub const WORKLOAD: Workload = Workload {
    name: "virtual-bridge",
    size: (5_000, "tasks"),
    metrics: &[
        Metric::new("cold", "ms in all").target(Target::Peer(System::Threads, 1.4)),
        Metric::new("warm", "ms in all").target(Target::Peer(System::Threads, 2.0)),
        Metric::new("threads", "of the kernel").target(Target::AtMost(19.0)),
    ],
    entries: &[
        Entry::new(System::VirtualThreads, |setup| tool::hooked(WORKLOAD.name, setup)),
        Entry::new(System::Threads, measure::<Threads>).up_to(Threads::MOST_JOBS),
    ],
    ..Workload::DEFAULT
};

pub fn measure<S: Blocking>(setup: Setup) -> Result<Sample> {
    S::start(setup, move || {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(setup.workers).max_blocking_threads(2 * setup.size);
        let runtime = Box::leak(Box::new(builder.enable_all().build()?));
        let (cold, warm) = (burst(runtime, setup.size)?, burst(runtime, setup.size)?);
        let threads = cold.threads.max(warm.threads) as f64;
        Sample::of([("cold", cold.millis), ("warm", warm.millis), ("threads", threads)])
            .check(cold.calls + warm.calls, 2 * setup.size as u64)
    })
}

struct Burst {
    calls: u64,
    millis: f64,
    /// At its end. Both tokio and our runtime keep an idle thread for longer than a burst lasts.
    threads: u64,
}

fn burst(runtime: &Runtime, tasks: usize) -> Result<Burst> {
    let task = |_| async { bridge::call(|time| fiber::block_on(tokio::time::sleep(time))) };
    let start = Instant::now();
    let calls = runtime.block_on(runtime.spawn(crowd::sum_async::<Tokio, _>(tasks, task)))?;
    Ok(Burst { calls, millis: start.elapsed().as_secs_f64() * 1e3, threads: gauge::threads() })
}
