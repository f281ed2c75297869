//! Child processes that do not outlive the benchmark.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

/// A command whose process is killed when the thread that starts it ends.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// Makes `SIGALRM` end the command's process after `limit`.
pub fn limit_time(command: &mut Command, limit: Duration) {
    let arm = move || {
        // SAFETY: `alarm` has no preconditions.
        unsafe { libc::alarm(limit.as_secs() as u32) };
        Ok(())
    };
    // SAFETY: `alarm` is async-signal-safe.
    unsafe { command.pre_exec(arm) };
}

/// Runs the command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    let complaint = format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// A process that runs until this is dropped.
pub struct Server(pub Child);

impl Server {
    pub fn start(command: &mut Command) -> Result<Server> {
        let program = command.get_program().to_owned();
        command.spawn().map(Server).with_context(|| format!("cannot run {}", program.display()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ended_already = self.0.kill();
        let _status = self.0.wait();
    }
}
