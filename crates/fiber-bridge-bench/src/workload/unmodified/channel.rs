//! The round trips of `pingpong`, over std's `sync_channel`.

use std::sync::mpsc;

use anyhow::Result;

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Blocking, Threads};
use crate::tool;
use crate::workload::pingpong;

pub const WORKLOAD: Workload = Workload {
    name: "std-channel",
    size: (100_000, "round trips"),
    metrics: &[Metric::new("time", "ns a round trip").target(Target::Peer(System::Threads, 8.0))],
    entries: &[
        Entry::new(System::Hooked, |setup| tool::hooked(WORKLOAD.name, setup)),
        Entry::new(System::Threads, measure::<Threads>),
    ],
    ..Workload::DEFAULT
};

pub fn measure<S: Blocking>(setup: Setup) -> Result<Sample> {
    pingpong::blocking::<S, _, _>(setup, mpsc::sync_channel)
}
