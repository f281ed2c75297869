//! Reads of 4 KiB from a file that the kernel has cached.

use std::io::Read;
use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs, io, process};

use anyhow::Result;
use tokio::io::AsyncReadExt;

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Async, Blocking, Fibers, Threads, Tokio};

pub const WORKLOAD: Workload = Workload {
    name: "file",
    size: (10_000, "reads"),
    metrics: &[Metric::new("time", "ns a read").target(Target::Peer(System::Threads, 0.5))],
    entries: &[
        Entry::new(System::Fibers, |setup| {
            blocking::<Fibers, _>(setup, fiber_bridge::fs::File::open)
        }),
        Entry::new(System::Tokio, on_tokio),
        Entry::new(System::Threads, |setup| blocking::<Threads, _>(setup, fs::File::open)),
    ],
    ..Workload::DEFAULT
};

const BLOCK: usize = 4096;

/// Calls `measure` with the path of a file of ones.
fn with_file(setup: Setup, measure: impl FnOnce(PathBuf) -> Result<Sample>) -> Result<Sample> {
    let path = env::temp_dir().join(format!("fiber-bridge-bench-{}", process::id()));
    fs::write(&path, vec![1; setup.size * BLOCK])?;
    let sample = measure(path.clone());
    fs::remove_file(path)?;
    sample
}

fn blocking<S: Blocking, F: Read + 'static>(
    setup: Setup,
    open: fn(PathBuf) -> io::Result<F>,
) -> Result<Sample> {
    let read = move |path| {
        let (mut file, mut block, mut sum, start) = (open(path)?, [0; BLOCK], 0, Instant::now());
        for _ in 0..setup.size {
            file.read_exact(&mut block)?;
            sum += u64::from(std::mem::take(&mut block[BLOCK - 1]));
        }
        Sample::time_each(start, setup.size).check(sum, setup.size as u64)
    };
    with_file(setup, |path| S::start(setup, move || read(path)))
}

fn on_tokio(setup: Setup) -> Result<Sample> {
    let read = |path| async move {
        let mut file = tokio::fs::File::open(path).await?;
        let (mut block, mut sum, start) = ([0; BLOCK], 0, Instant::now());
        for _ in 0..setup.size {
            file.read_exact(&mut block).await?;
            sum += u64::from(std::mem::take(&mut block[BLOCK - 1]));
        }
        Sample::time_each(start, setup.size).check(sum, setup.size as u64)
    };
    with_file(setup, |path| Tokio::start(setup, read(path)))
}
