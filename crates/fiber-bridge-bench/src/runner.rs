//! Takes the samples: each in a process of its own, and every system once in each round.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::child;
use crate::report::Report;
use crate::row::{Case, Measure};
use crate::sample::Sample;
use crate::setup::Setup;

/// A sample that takes longer than this is taken to hang.
const TIME_LIMIT: Duration = Duration::from_secs(300);

fn take_sample(case: &mut Case) -> Result<()> {
    let mut command = child::command(env::current_exe()?);
    command.args(["sample", "--prepared", case.workload.name, &case.entry.system.to_string()]);
    command.arg(format!("--workers={}", case.setup.workers));
    command.arg(format!("--size={}", case.setup.size));
    child::limit_time(&mut command, TIME_LIMIT);
    let sample = Sample::printed_by(&mut command)?;
    for metric in case.workload.metrics {
        ensure!(sample.get(metric.name).is_some(), "the sample has no `{}`", metric.name);
    }
    case.samples.push(sample);
    Ok(())
}

/// Takes one sample in this process, and prints it as [`Sample::printed_by`] expects it.
pub fn print_sample(measure: Measure, setup: Setup) -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    println!("{}", measure(setup)?);
    Ok(())
}

/// Samples every case `rounds` times. A case that lacks a tool, or fails, is left out and named.
pub fn run(mut cases: Vec<Case>, rounds: u32) -> Report {
    let mut report = Report::new(rounds);
    prepare_tools(&mut cases, &mut report);
    let start = Instant::now();
    for round in 1..=rounds {
        let mut failed = Vec::new();
        for row in cases.chunk_by_mut(|a, b| a.workload.name == b.workload.name) {
            sample_row(row, round as usize - 1, |case, outcome| {
                let progress =
                    format!("[{:4} s] round {round}/{rounds}", start.elapsed().as_secs());
                match (outcome, case.samples.last()) {
                    (Err(error), _) => {
                        eprintln!("{progress}  {} failed: {error:#}", case.label());
                        report.failures.push(format!("{}: {error:#}", case.label()));
                        failed.push(case.label());
                    }
                    (Ok(()), sample) => {
                        let sample = sample.expect("a sample has just been taken");
                        eprintln!("{progress}  {:28} {sample}", case.label());
                    }
                }
            });
        }
        cases.retain(|case| !failed.contains(&case.label()));
    }
    report.add(&cases);
    report
}

fn prepare_tools(cases: &mut Vec<Case>, report: &mut Report) {
    for tool in cases.iter().flat_map(Case::tools).collect::<BTreeSet<_>>() {
        let Err(error) = tool.prepare() else { continue };
        let left_out = cases.extract_if(.., |case| case.tools().any(|needed| needed == tool));
        let labels: Vec<_> = left_out.map(|case| case.label()).collect();
        let note = format!("{error:#}, which leaves out {}", labels.join(", "));
        eprintln!("{note}");
        if tool.is_installed() { &mut report.failures } else { &mut report.missing }.push(note);
    }
}

fn sample_row(row: &mut [Case], turn: usize, mut done: impl FnMut(&Case, Result<()>)) {
    if row[0].workload.mostly_waits {
        return thread::scope(|scope| {
            let samplers = row.iter_mut().map(|case| scope.spawn(|| (take_sample(case), case)));
            for sampler in samplers.collect::<Vec<_>>() {
                let (outcome, case) = sampler.join().expect("sampling does not panic");
                done(case, outcome);
            }
        });
    }
    // Each round begins with another system, so that none always follows the same one.
    let (last, first) = row.split_at_mut(turn % row.len());
    for case in first.iter_mut().chain(last) {
        let outcome = take_sample(case);
        done(case, outcome);
    }
}
