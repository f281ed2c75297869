//! What a row of the table is made of.
//!
//! A [`Workload`] names its [`Metric`]s, and has an [`Entry`] for each system that runs it. An entry
//! with the user's [`Adjustments`] is a [`Case`], which collects the samples.

use std::fmt;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::tool::Tool;

/// One row: what runs, at which size, and what is measured.
#[derive(Debug)]
pub struct Workload {
    pub name: &'static str,
    /// The default size, and what it counts.
    pub size: (usize, &'static str),
    pub workers: usize,
    /// `None` leaves each system its own default.
    pub stack_size: Option<usize>,
    pub tools: &'static [Tool],
    /// A sample does little but let time pass, so all systems take theirs at once.
    pub mostly_waits: bool,
    pub metrics: &'static [Metric],
    /// The first is the one that the others are compared with.
    pub entries: &'static [Entry],
}

impl Workload {
    pub(crate) const DEFAULT: Workload = Workload {
        name: "",
        size: (1, ""),
        workers: 2,
        stack_size: None,
        tools: &[],
        mostly_waits: false,
        metrics: &[],
        entries: &[],
    };

    pub fn entry(&self, system: System) -> Result<&'static Entry> {
        let found = self.entries.iter().find(|entry| entry.system == system);
        found.with_context(|| format!("{system} does not run in this row:\n{self}"))
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let systems: Vec<_> = self.entries.iter().map(|entry| entry.system.to_string()).collect();
        let (size, counted) = self.size;
        write!(f, "{:14} {size:>8} {counted:12} {}", self.name, systems.join(", "))
    }
}

/// Takes a sample in this process, and checks the workload's result.
pub type Measure = fn(Setup) -> Result<Sample>;

/// One system's version of a workload.
#[derive(Debug)]
pub struct Entry {
    pub system: System,
    pub measure: Measure,
    largest_size: usize,
}

impl Entry {
    pub(crate) const fn new(system: System, measure: Measure) -> Entry {
        Entry { system, measure, largest_size: usize::MAX }
    }

    /// For a system that cannot hold the full size, or would take minutes over it.
    pub(crate) const fn up_to(self, largest_size: usize) -> Entry {
        Entry { largest_size, ..self }
    }
}

/// A figure that each sample of a workload gives. Less is better, unless it is a rate.
#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub is_rate: bool,
    pub target: Option<Target>,
}

impl Metric {
    pub(crate) const fn new(name: &'static str, unit: &'static str) -> Metric {
        Metric { name, unit, is_rate: false, target: None }
    }

    pub(crate) const fn rate(name: &'static str, unit: &'static str) -> Metric {
        Metric { is_rate: true, ..Metric::new(name, unit) }
    }

    pub(crate) const fn target(self, target: Target) -> Metric {
        Metric { target: Some(target), ..self }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// So many times as good as the best peer.
    BestPeer(f64),
    /// So many times as good as this peer.
    Peer(System, f64),
    AtMost(f64),
    AtLeast(f64),
}

// The user's changes to each row's own setup. A doc comment would become the help of the command.
#[derive(Debug, clap::Args)]
pub struct Adjustments {
    /// Workers, in place of each row's own number
    #[arg(short, long)]
    workers: Option<NonZeroUsize>,
    /// The size, in place of each row's own: `list` says what it counts
    #[arg(long)]
    size: Option<NonZeroUsize>,
    /// A factor on each row's own size
    #[arg(long, default_value_t = 1.0, conflicts_with = "size", value_parser = positive)]
    scale: f64,
}

impl Adjustments {
    fn setup(&self, workload: &Workload, entry: &Entry) -> Setup {
        let scaled = (workload.size.0 as f64 * self.scale).round().max(1.0) as usize;
        Setup {
            system: entry.system,
            workers: self.workers.map_or(workload.workers, usize::from),
            size: self.size.map_or(scaled, usize::from).min(entry.largest_size),
            stack_size: workload.stack_size,
        }
    }
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && number.is_finite(), "it must be more than zero");
    Ok(number)
}

/// One system in one row, and its samples so far.
#[derive(Debug)]
pub struct Case {
    pub workload: &'static Workload,
    pub entry: &'static Entry,
    pub setup: Setup,
    pub(crate) samples: Vec<Sample>,
}

impl Case {
    pub fn new(workload: &'static Workload, entry: &'static Entry, by: &Adjustments) -> Case {
        Case { workload, entry, setup: by.setup(workload, entry), samples: Vec::new() }
    }

    pub fn tools(&self) -> impl Iterator<Item = Tool> + use<> {
        self.workload.tools.iter().copied().chain(Tool::needed_by(self.entry.system))
    }

    pub(crate) fn label(&self) -> String {
        format!("{} on {}", self.workload.name, self.entry.system)
    }
}
