//! The other programs that some samples need.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::child;
use crate::sample::Sample;
use crate::setup::{Setup, System};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    /// The workloads in `go/`.
    Go,
    /// `bin/hooked`, which `cargo run` does not build.
    Hooked,
    Redis,
    Wrk,
}

impl Tool {
    /// The program that holds a system's workloads, unless that is this one.
    pub(crate) fn needed_by(system: System) -> Option<Tool> {
        match system {
            System::Go => Some(Tool::Go),
            System::Hooked | System::VirtualThreads => Some(Tool::Hooked),
            _ => None,
        }
    }

    /// The program that must be on the `PATH`.
    pub fn program(self) -> &'static str {
        match self {
            Tool::Go => "go",
            Tool::Hooked => env!("CARGO"),
            Tool::Redis => "redis-server",
            Tool::Wrk => "wrk",
        }
    }

    pub fn is_installed(self) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).any(|directory| directory.join(self.program()).is_file())
    }

    /// Builds what there is to build, beside this executable.
    pub fn prepare(self) -> Result<()> {
        ensure!(self.is_installed(), "`{}` is not on the PATH", self.program());
        let sources = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut build = child::command(self.program());
        match self {
            Tool::Go => {
                build.current_dir(sources.join("go")).args(["build", "-buildvcs=false", "-o"]);
                build.arg(sibling(GO)?).env("CGO_ENABLED", "0")
            }
            Tool::Hooked => {
                build.current_dir(sources).args(["build", "--quiet", "--bin", HOOKED]);
                like_this_executable(&mut build)?
            }
            Tool::Redis | Tool::Wrk => return Ok(()),
        };
        let built = child::output(build.stderr(Stdio::inherit()));
        built.map(drop).with_context(|| format!("`{} build` failed", self.program()))
    }
}

const GO: &str = "fiber-bridge-bench-go";
const HOOKED: &str = "hooked";

/// Makes cargo build with the profile of this executable, and into its directory.
fn like_this_executable(cargo: &mut Command) -> Result<&mut Command> {
    let executable = env::current_exe()?;
    let directory = executable.parent().context("an executable is in a directory")?;
    let (target, profile) =
        directory.parent().zip(directory.file_name()).context("not in target/")?;
    cargo.arg("--target-dir").arg(target).arg("--profile");
    Ok(cargo.arg(if profile == "debug" { "dev".as_ref() } else { profile }))
}

fn sibling(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// The command that runs the Go version of a workload.
pub(crate) fn go_command(workload: &str, setup: Setup) -> Result<Command> {
    let mut command = child::command(sibling(GO)?);
    command.env("GOMAXPROCS", setup.workers.to_string()).arg(workload).arg(setup.size.to_string());
    Ok(command)
}

/// Takes a sample of the Go version of a workload.
pub(crate) fn go(workload: &str, setup: Setup) -> Result<Sample> {
    Sample::printed_by(&mut go_command(workload, setup)?)
}

/// Takes a sample in the program that links the hooks.
pub(crate) fn hooked(workload: &str, setup: Setup) -> Result<Sample> {
    let arguments = [workload, &setup.workers.to_string(), &setup.size.to_string()];
    Sample::printed_by(child::command(sibling(HOOKED)?).args(arguments))
}
