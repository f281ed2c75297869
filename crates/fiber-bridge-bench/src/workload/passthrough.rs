//! What the hooks add to a call outside any fiber. The sample is taken by `bin/hooked.rs`.

use super::{Entry, Metric, Target, Workload};
use crate::system::System;
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "passthrough",
    size: (2_000, "batches"),
    workers: 1,
    metrics: &[
        Metric::new("added", "ns a call").target(Target::AtMost(5.0)),
        Metric::new("unhooked", "ns a call"),
    ],
    entries: &[Entry::new(System::Hooked, |setup| tool::hooked("passthrough", setup))],
    ..Workload::DEFAULT
};
