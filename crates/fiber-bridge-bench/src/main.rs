//! The command line.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, value_parser};
use fiber_bridge_bench::report::Report;
use fiber_bridge_bench::row::{Adjustments, Case, Workload};
use fiber_bridge_bench::runner;
use fiber_bridge_bench::setup::System;
use fiber_bridge_bench::workload;

/// Measures fiber-bridge beside tokio, may, OS threads and Go.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    comparison: Comparison,
}

#[derive(Args)]
struct Comparison {
    /// The rows to run [default: all]
    #[arg(value_parser = workload::find)]
    rows: Vec<&'static Workload>,
    /// The systems to run, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    systems: Vec<System>,
    /// Samples of each system in each row
    #[arg(short, long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    adjustments: Adjustments,
    /// Also write every sample to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// List the rows, their sizes and their systems
    List,
    /// Take one sample in this process, as a profiler wants it
    Sample {
        #[arg(value_parser = workload::find)]
        row: &'static Workload,
        #[arg(default_value = "fibers")]
        system: System,
        #[command(flatten)]
        adjustments: Adjustments,
        /// The tools that the sample needs have been built already
        #[arg(long, hide = true)]
        prepared: bool,
    },
    /// Print the tables of a saved run
    Table { json: PathBuf },
    /// Print an SVG chart of a saved run
    Chart { json: PathBuf },
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(cli: Cli) -> Result<()> {
    match cli.command {
        None => compare(cli.comparison)?,
        Some(Command::List) => workload::ALL.iter().for_each(|workload| println!("{workload}")),
        Some(Command::Sample { row, system, adjustments, prepared }) => {
            let case = Case::new(row, row.entry(system)?, &adjustments);
            if !prepared {
                case.tools().try_for_each(|tool| tool.prepare())?;
            }
            runner::print_sample(case.entry.measure, case.setup)?;
        }
        Some(Command::Table { json }) => print!("{}", load(&json)?.tables()),
        Some(Command::Chart { json }) => print!("{}", load(&json)?.chart()),
    }
    Ok(())
}

fn compare(Comparison { rows, systems, rounds, adjustments, json }: Comparison) -> Result<()> {
    let mut cases = Vec::new();
    for workload in workload::ALL {
        if rows.is_empty() || rows.iter().any(|row| row.name == workload.name) {
            let entries = workload.entries.iter();
            let chosen = entries.filter(|e| systems.is_empty() || systems.contains(&e.system));
            cases.extend(chosen.map(|entry| Case::new(workload, entry, &adjustments)));
        }
    }
    ensure!(!cases.is_empty(), "none of those systems runs in those rows: see `list`");
    // Made first, so that a wrong path does not cost a whole run.
    let create = |path: PathBuf| {
        fs::File::create(&path).with_context(|| format!("cannot write {}", path.display()))
    };
    let json = json.map(create).transpose()?;

    let report = runner::run(cases, rounds);
    print!("{}", report.tables());
    if let Some(file) = json {
        serde_json::to_writer_pretty(file, &report)?;
    }
    ensure!(report.failures.is_empty(), "some samples failed");
    Ok(())
}

fn load(path: &Path) -> Result<Report> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read a run from {}", path.display()))
}
