//! The CPU time that a runtime uses while all its jobs sleep.

use std::time::Duration;

use anyhow::Result;

use super::parked::{park, park_async};
use crate::row::{Entry, Metric, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, May, Tokio};
use crate::{gauge, tool};

pub const WORKLOAD: Workload = Workload {
    name: "idle",
    size: (100, "jobs"),
    mostly_waits: true,
    metrics: &[Metric::new("CPU", "µs a second")],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::Tokio, asynchronous::<Tokio>),
        Entry::new(System::May, blocking::<May>).up_to(May::MOST_JOBS),
        Entry::new(System::Go, |setup| tool::go("idle", setup)),
    ],
    ..Workload::DEFAULT
};

const SETTLE: Duration = Duration::from_secs(1);
const WATCH: Duration = Duration::from_secs(2);

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    S::start(setup, move || {
        park::<S>(setup.size)?;
        S::sleep(SETTLE);
        let before = gauge::cpu_time();
        S::sleep(WATCH);
        Ok(finish(before))
    })
}

fn asynchronous<S: Async>(setup: Setup) -> Result<Sample> {
    S::start(setup, async move {
        park_async::<S>(setup.size).await?;
        S::sleep(SETTLE).await;
        let before = gauge::cpu_time();
        S::sleep(WATCH).await;
        Ok(finish(before))
    })
}

fn finish(before: Duration) -> Sample {
    Sample::of([("CPU", (gauge::cpu_time() - before).div_duration_f64(WATCH) * 1e6)])
}
