//! What the hooks add to a call on a real thread. The sample is taken by `bin/hooked`.

use crate::row::{Entry, Metric, Target, Workload};
use crate::setup::System;
use crate::tool;

const LITTLE: Target = Target::AtMost(5.0);

pub const WORKLOAD: Workload = Workload {
    name: "passthrough",
    size: (2_000, "batches"),
    workers: 1,
    metrics: &[
        Metric::new("added to lock", "ns").target(LITTLE),
        Metric::new("added to unlock", "ns").target(LITTLE),
        Metric::new("added to futex wake", "ns").target(LITTLE),
        Metric::new("added to read", "ns").target(LITTLE),
        Metric::new("unhooked lock", "ns"),
        Metric::new("unhooked unlock", "ns"),
        Metric::new("unhooked futex wake", "ns"),
        Metric::new("unhooked read", "ns"),
    ],
    entries: &[Entry::new(System::Hooked, |setup| tool::hooked(WORKLOAD.name, setup))],
    ..Workload::DEFAULT
};
