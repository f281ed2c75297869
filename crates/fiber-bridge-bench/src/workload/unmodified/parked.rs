//! The memory that a parked thread takes, and how soon it comes back once all have ended.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, sum_below};
use crate::setup::{Setup, System};
use crate::system::{Blocking, Threads};
use crate::workload::crowd;
use crate::{gauge, tool};

pub const WORKLOAD: Workload = Workload {
    name: "virtual-parked",
    size: (200_000, "threads"),
    metrics: &[
        Metric::new("memory", "bytes a thread").target(Target::AtMost(15_000.0)),
        Metric::new("release", "s until 90% is back").target(Target::AtMost(15.0)),
    ],
    entries: &[
        Entry::new(System::VirtualThreads, |setup| tool::hooked(WORKLOAD.name, setup)),
        Entry::new(System::Threads, measure::<Threads>).up_to(Threads::MOST_JOBS),
    ],
    ..Workload::DEFAULT
};

/// What `release` is if the memory does not come back.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub fn measure<S: Blocking>(setup: Setup) -> Result<Sample> {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let park = |index| {
        crowd::arrive();
        while !IS_OVER.load(SeqCst) {
            thread::park();
        }
        index
    };
    S::start(setup, move || {
        // What the first thread starts, such as a runtime, stays and is not counted.
        thread::spawn(|| {}).join().unwrap();
        let before = gauge::memory();
        let start = |index| thread::Builder::new().spawn(move || park(index));
        let threads = (0..setup.size as u64).map(start).collect::<Result<Vec<_>, _>>()?;
        crowd::all_arrived::<S>(setup.size)?;
        let peak = gauge::memory() - before;

        IS_OVER.store(true, SeqCst);
        threads.iter().for_each(|thread| thread.thread().unpark());
        let sum = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
        let ended = Instant::now();
        while gauge::memory() - before > peak / 10.0 && ended.elapsed() < LONGEST_WAIT {
            thread::sleep(Duration::from_millis(50));
        }
        let release = ended.elapsed().as_secs_f64();
        Sample::of([("memory", peak / setup.size as f64), ("release", release)])
            .check(sum, sum_below(setup.size))
    })
}
