//! The memory that is still held five seconds after many jobs, all alive at once, each wrote to
//! 100 KiB of stack and ended.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;

use super::crowd::Held;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Blocking, Fibers, May, Threads};
use crate::{gauge, tool};

pub const WORKLOAD: Workload = Workload {
    name: "burst",
    size: (10_000, "jobs"),
    stack_size: Some(256 * 1024),
    mostly_waits: true,
    metrics: &[Metric::new("memory kept", "MiB").target(Target::AtMost(64.0))],
    entries: &[
        Entry::new(System::Fibers, blocking::<Fibers>),
        Entry::new(System::May, blocking::<May>).up_to(May::MOST_JOBS),
        Entry::new(System::Threads, blocking::<Threads>).up_to(Threads::MOST_JOBS),
        Entry::new(System::Go, |setup| tool::go("burst", setup)),
    ],
    ..Workload::DEFAULT
};

const DIRTY: usize = 100 * 1024;

fn blocking<S: Blocking>(setup: Setup) -> Result<Sample> {
    let before = gauge::memory();
    S::start(setup, move || {
        let burst = Held::<S, _>::start(setup.size, |index, hold| {
            let mut bytes = [1_u8; DIRTY];
            black_box(&mut bytes);
            hold();
            u64::from(bytes[index as usize % DIRTY])
        });
        let intact = burst?.finish().into_iter().sum();
        S::sleep(Duration::from_secs(5));
        let kept = (gauge::memory() - before) / (1024.0 * 1024.0);
        Sample::of([("memory kept", kept)]).check(intact, setup.size as u64)
    })
}
