//! `wrk` keeps connections to a server busy with small requests. Where the machine has more cores
//! than the server has workers, the two share none.

mod epoll;
pub(super) mod measure;
pub(super) mod protocol;
pub(super) mod servers;
mod wrk;

use self::measure::{CPU, LATENCY, RATE, go, here};
use crate::row::{Entry, Target, Workload};
use crate::setup::System;
use crate::system::Threads;
use crate::tool::Tool;

pub const WORKLOAD: Workload = Workload {
    name: "http",
    size: (500, "connections"),
    workers: 1,
    tools: &[Tool::Wrk],
    metrics: &[
        CPU.target(Target::Peer(System::Tokio, 1.0)),
        RATE,
        LATENCY.target(Target::Peer(System::Tokio, 1.0)),
    ],
    entries: &[
        FIBERS,
        Entry::new(System::SharedLocals, FIBERS.measure),
        Entry::new(System::Prewarmed, FIBERS.measure),
        Entry::new(System::KernelThreads, FIBERS.measure),
        TASKS,
        Entry::new(System::RunOnTokio, |setup| here(setup, servers::run_on_tokio)),
        TOKIO,
        MAY,
        THREADS,
        GO,
        Entry::new(System::Epoll, |setup| here(setup, epoll::serve)),
        Entry::new(System::Floor, |setup| here(setup, epoll::serve_on_stacks)).up_to(10_000),
    ],
    ..Workload::DEFAULT
};

pub const TWO_WORKERS: Workload = Workload {
    name: "http-two",
    workers: 2,
    metrics: &[CPU, RATE, LATENCY],
    entries: &[FIBERS, TASKS, TOKIO, MAY, THREADS, GO],
    ..WORKLOAD
};

const FIBERS: Entry = Entry::new(System::Fibers, |setup| here(setup, servers::fibers));
const TASKS: Entry = Entry::new(System::Tasks, |setup| here(setup, servers::tasks));
const TOKIO: Entry = Entry::new(System::Tokio, |setup| here(setup, servers::tokio));
const MAY: Entry = Entry::new(System::May, |setup| here(setup, servers::may));
const THREADS: Entry =
    Entry::new(System::Threads, |setup| here(setup, servers::threads::<Threads>))
        .up_to(Threads::MOST_JOBS);
const GO: Entry = Entry::new(System::Go, go);
