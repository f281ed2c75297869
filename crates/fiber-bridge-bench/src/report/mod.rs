//! The samples of one run, as they are saved, and what follows from them.

mod chart;
mod table;

use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::row::{Case, Metric, Target};
use crate::setup::System;
use crate::{child, gauge};

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    machine: String,
    arguments: Vec<String>,
    optimized: bool,
    rounds: u32,
    rows: Vec<Row>,
    /// Tools that are not installed, and what was left out for want of them.
    pub missing: Vec<String>,
    pub failures: Vec<String>,
}

/// One metric of one workload.
#[derive(Debug, Serialize, Deserialize)]
struct Row {
    workload: String,
    metric: String,
    unit: String,
    is_rate: bool,
    target: Option<Target>,
    /// The system of ours that the others are compared with.
    subject: System,
    series: Vec<Series>,
}

/// One system's samples, in the order of the rounds.
#[derive(Debug, Serialize, Deserialize)]
struct Series {
    system: System,
    workers: usize,
    size: usize,
    samples: Vec<f64>,
}

impl Report {
    pub(crate) fn new(rounds: u32) -> Report {
        Report {
            machine: machine(),
            arguments: env::args().skip(1).collect(),
            optimized: !cfg!(debug_assertions),
            rounds,
            rows: Vec::new(),
            missing: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, cases: &[Case]) {
        for cases in cases.chunk_by(|a, b| a.workload.name == b.workload.name) {
            let metrics = cases[0].workload.metrics;
            self.rows.extend(metrics.iter().map(|metric| Row::new(metric, cases)));
        }
    }
}

fn machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let model = gauge::field(&cpus, "model name").unwrap_or(env::consts::ARCH);
    let (cores, kernel) = (gauge::cores().len(), read("/proc/sys/kernel/osrelease"));
    let mut machine = format!("{cores} cores of {model}, Linux {}", kernel.trim());
    if let Ok(go) = child::output(child::command("go").args(["env", "GOVERSION"])) {
        machine = format!("{machine}, {}", go.trim());
    }
    machine
}

impl Row {
    fn new(metric: &Metric, cases: &[Case]) -> Row {
        let series = |case: &Case| Series {
            system: case.entry.system,
            workers: case.setup.workers,
            size: case.setup.size,
            samples: case.samples.iter().filter_map(|sample| sample.get(metric.name)).collect(),
        };
        Row {
            workload: cases[0].workload.name.into(),
            metric: metric.name.into(),
            unit: metric.unit.into(),
            is_rate: metric.is_rate,
            target: metric.target,
            subject: cases[0].workload.entries[0].system,
            series: cases.iter().map(series).collect(),
        }
    }

    fn title(&self) -> String {
        format!("{}: {}, {}", self.workload, self.metric, self.unit)
    }

    fn of(&self, system: System) -> Option<&Series> {
        self.series.iter().find(|series| series.system == system)
    }

    /// How many times as good `ours` is as `theirs`.
    fn advantage(&self, ours: f64, theirs: f64) -> f64 {
        if self.is_rate { ours / theirs } else { theirs / ours }
    }

    /// The peer that the target names, or else the best one.
    fn rival(&self) -> Option<&Series> {
        if let Some(Target::Peer(system, _)) = self.target {
            return self.of(system);
        }
        let cost = |series: &Series| if self.is_rate { -series.median() } else { series.median() };
        let peers = self.series.iter().filter(|series| series.system.is_peer());
        peers.min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// `None` if there is no target, or a system that it needs did not run.
    fn meets_target(&self) -> Option<bool> {
        let ours = self.of(self.subject)?;
        let factor = match self.target? {
            Target::AtMost(limit) => return Some(ours.median() <= limit),
            Target::AtLeast(limit) => return Some(ours.median() >= limit),
            Target::BestPeer(factor) | Target::Peer(_, factor) => factor,
        };
        Some(self.advantage(ours.median(), self.rival()?.median()) >= factor)
    }
}

impl Series {
    fn median(&self) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let middle = |index: usize| sorted.get(index / 2).copied().unwrap_or(f64::NAN);
        middle(sorted.len().saturating_sub(1)).midpoint(middle(sorted.len()))
    }

    fn range(&self) -> (f64, f64) {
        let extreme = |pick| self.samples.iter().copied().fold(f64::NAN, pick);
        (extreme(f64::min as fn(f64, f64) -> f64), extreme(f64::max))
    }
}

/// Writes a figure with at least three digits, and its thousands apart.
fn figure(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ if value < 0.0 => format!("-{}", figure(-value)),
        _ => count(value.round() as usize),
    }
}

fn count(number: usize) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1_000), number % 1_000),
    }
}

#[cfg(test)]
mod tests;
