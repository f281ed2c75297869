//! Two servers of the `http` row, whose threads are real or virtual.

use anyhow::Result;
use tokio::runtime::Builder;

use crate::row::{Entry, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Blocking, Threads};
use crate::tool;
use crate::workload::http::measure::{CPU, LATENCY, RATE, here};
use crate::workload::http::{self, servers};

pub const THREAD_EACH: Workload = Workload {
    name: "virtual-http",
    metrics: &[CPU.target(Target::Peer(System::Threads, 1.2)), RATE, LATENCY],
    entries: &[
        Entry::new(System::VirtualThreads, |setup| tool::hooked(THREAD_EACH.name, setup)),
        Entry::new(System::Threads, thread_each::<Threads>).up_to(Threads::MOST_JOBS),
    ],
    ..http::WORKLOAD
};

pub const TOKIO: Workload = Workload {
    name: "virtual-tokio",
    // It may take 8% more.
    metrics: &[CPU.target(Target::Peer(System::Threads, 0.926)), RATE, LATENCY],
    entries: &[
        Entry::new(System::VirtualThreads, |setup| tool::hooked(TOKIO.name, setup)),
        Entry::new(System::Threads, tokio::<Threads>),
    ],
    ..http::WORKLOAD
};

pub fn thread_each<S: Blocking>(setup: Setup) -> Result<Sample> {
    here(setup, servers::threads::<S>)
}

/// The scheduler is the multi-thread one also for one worker, since the other starts no thread.
pub fn tokio<S: Blocking>(setup: Setup) -> Result<Sample> {
    here(setup, |setup, announce| {
        S::start(setup, move || {
            let mut builder = Builder::new_multi_thread();
            let runtime = builder.worker_threads(setup.workers).enable_all().build()?;
            runtime.block_on(runtime.spawn(servers::serve_on_tokio(announce)))?
        })
    })
}
