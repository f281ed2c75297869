//! The figures of one run of a workload.

use std::collections::BTreeMap;
use std::fmt;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::child;

/// A value for each metric. It passes between processes as one line of JSON.
#[derive(Debug)]
pub struct Sample(BTreeMap<String, f64>);

impl Sample {
    pub fn of(values: impl IntoIterator<Item = (impl Into<String>, f64)>) -> Sample {
        let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
        Sample(values.into_iter().map(|(name, value)| (name.into(), rounded(value))).collect())
    }

    /// The `time` in nanoseconds for each of the `operations` since `start`.
    pub(crate) fn time_each(start: Instant, operations: usize) -> Sample {
        Sample::of([("time", start.elapsed().as_nanos() as f64 / operations as f64)])
    }

    pub(crate) fn printed_by(command: &mut Command) -> Result<Sample> {
        let text = child::output(command)?;
        serde_json::from_str(&text).map(Sample).with_context(|| format!("not a sample: {text}"))
    }

    /// Keeps the sample only if the workload computed what it should.
    pub(crate) fn check(self, result: u64, expected: u64) -> Result<Sample> {
        ensure!(result == expected, "the result is {result}, not {expected}");
        Ok(self)
    }

    pub(crate) fn get(&self, metric: &str) -> Option<f64> {
        self.0.get(metric).copied()
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&self.0).map_err(|_| fmt::Error)?)
    }
}

/// The sum of the numbers below `count`, which is what most workloads compute.
pub(crate) fn sum_below(count: usize) -> u64 {
    (0..count as u64).sum()
}

/// The value that so many in a hundred lie below. There must be at least one.
pub(crate) fn percentile<T: Copy + Ord>(values: &mut [T], percent: usize) -> T {
    *values.select_nth_unstable(values.len() * percent / 100).1
}
