//! Runs C programs on real threads and under the preloaded library, and compares what they see.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, str};

use tempfile::TempDir;

/// The cases of one C file, as a program.
struct Program(TempDir);

impl Program {
    fn build(file: &str, flags: &[&str]) -> Program {
        let program = Program(TempDir::new().unwrap());
        program.compile("cases", &[&["harness.c", file, "-lm"], flags].concat());
        program
    }

    fn compile(&self, output: &str, arguments: &[&str]) {
        let mut cc = Command::new("cc");
        cc.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/contract"));
        cc.args(["-pthread", "-w", "-o"]).arg(self.0.path().join(output)).args(arguments);
        assert!(cc.status().unwrap().success(), "{arguments:?} does not build");
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("cases")
    }

    fn preloaded(&self) -> Command {
        let library = env::current_exe().unwrap().with_file_name("libfiber_bridge_preload.so");
        // The loader would go on without it.
        assert!(library.exists(), "{} has not been built", library.display());
        let mut command = Command::new(self.path());
        command
            .env("LD_PRELOAD", library)
            .envs(has_identities().then_some(("EXPECT_VIRTUAL", "1")));
        command
    }

    /// Each case must print the same and end in the same way, with one worker and with several.
    fn compare(&self) {
        let seen = |command: &mut Command| {
            let Output { status, stdout, stderr } = command.output().unwrap();
            (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
        };
        let (_, cases, _) = seen(&mut Command::new(self.path()));
        assert_ne!(cases, "");
        for case in cases.lines() {
            let real = seen(Command::new(self.path()).arg(case));
            assert!(
                matches!(real.0, Some(0 | 3)) && !real.1.is_empty(),
                "{case} is broken: {real:?}"
            );
            for workers in ["1", "3"] {
                let preloaded =
                    seen(self.preloaded().arg(case).env("FIBER_BRIDGE_WORKERS", workers));
                assert_eq!(preloaded, real, "{case} on {workers} workers");
            }
        }
    }
}

fn has_identities() -> bool {
    env::var_os("FIBER_BRIDGE_KERNEL_THREADS").is_none_or(|setting| setting != "1")
}

#[test]
fn a_threads_life() {
    Program::build("life.c", &["-fno-pie", "-no-pie"]).compare();
}

#[test]
fn the_process() {
    let program = Program::build("process.c", &[]);
    program.compile("library.so", &["library.c", "-shared", "-fPIC"]);
    program.compare();
}

#[test]
fn corners_of_the_calls() {
    Program::build("calls.c", &[]).compare();
}

#[test]
fn signals() {
    Program::build("signals.c", &[]).compare();
}

#[test]
fn cancellation() {
    Program::build("cancel.c", &[]).compare();
}

/// Cleanup handlers are then run by the unwinder, as C++ destructors are.
#[test]
fn cancellation_with_exceptions_in_a_fortified_program() {
    Program::build("cancel.c", &["-fexceptions", "-O2", "-D_FORTIFY_SOURCE=2"]).compare();
}

#[test]
fn executable_stacks() {
    Program::build("trampoline.c", &["-zexecstack"]).compare();
}

#[test]
fn the_kernels_settings() {
    Program::build("settings.c", &[]).compare();
}

#[test]
fn a_bad_variable_is_named_at_the_start() {
    let program = Program::build("process.c", &[]);
    for (name, value) in [("WORKERS", "0"), ("DUMP_SIGNAL", "KILL"), ("STALL_MS", "soon")] {
        let output =
            program.preloaded().env(format!("FIBER_BRIDGE_{name}"), value).output().unwrap();
        let complaint = format!("fiber-bridge: FIBER_BRIDGE_{name} is \"{value}\"; it must be");
        assert!(str::from_utf8(&output.stderr).unwrap().starts_with(&complaint), "{output:?}");
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(127), &[][..]));
    }
}

#[test]
fn dumps_and_stall_reports_name_the_threads() {
    let program = Program::build("watched.c", &[]);
    let mut command = program.preloaded();
    command.arg("two_named_threads").stdin(Stdio::piped()).stderr(Stdio::piped());
    command.env("FIBER_BRIDGE_DUMP_SIGNAL", "USR2").env("FIBER_BRIDGE_STALL_MS", "20");
    let mut child = command.spawn().unwrap();
    let mut expected = match has_identities() {
        true => vec![
            ["virtual thread", "\"sleeper\""],
            ["has been held", "\"pauser\""],
            ["has been held", "virtual_threads::disable"],
            ["await_release", ""],
        ],
        false => vec![["this process has no virtual threads", ""]],
    };
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    while !expected.is_empty() {
        let line = lines.next().unwrap_or_else(|| panic!("no line has {expected:?}")).unwrap();
        expected.retain(|parts| !parts.iter().all(|part| line.contains(part)));
    }
    assert!(child.wait().unwrap().success());
}
