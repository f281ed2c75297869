//! Child processes, with std's as the oracle.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::process::{Command, Stdio};
use integration_tests::process::set_limit;
use integration_tests::{eventually, on_every_host, passes_in_child};

use crate::fixture::{fifo, pattern, runtime, would_wait};

const MOMENT: Duration = Duration::from_millis(2);

/// Evaluates `$case` with std's `Command` and with ours, and compares.
macro_rules! as_std {
    ($case:expr) => {
        let theirs = {
            use std::process::Command;
            format!("{:?}", $case)
        };
        assert!(format!("{:?}", $case) == theirs, "{} differs", stringify!($case));
    };
}

fn cat() -> Command {
    let mut command = Command::new("cat");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

fn is_reaped(id: u32) {
    eventually("the child is reaped", || !Path::new(&format!("/proc/{id}")).exists());
}

on_every_host! {
    fn results_are_those_of_std() {
        as_std!(Command::new("sh").args(["-c", "seq 30000 >&2; seq 30000; cat; exit 3"]).output());
        as_std!(Command::new("sh").args(["-c", "kill -9 $$"]).status());
        as_std!(Command::new("/usr/bin/env").env_clear().env("A", "b").output());
        as_std!(Command::new("pwd").current_dir("/").stderr(Stdio::null()).output());
        as_std!(Command::new("pwd").stdout(Stdio::null()).output());
        as_std!(Command::new("/no/such/program").status());
        as_std!(Command::new("true").arg("\0").output());
        as_std!(Command::new("cat").stdin(Stdio::piped()).status());
        as_std!({
            let mut command = Command::new("true");
            let (output, mut child) = (command.output(), command.spawn().unwrap());
            (output, child.stdout.is_some(), child.wait(), child.kill(), child.try_wait(), child.wait())
        });
    }

    fn pipes_carry_more_than_they_hold_through_two_children() {
        let mut first = cat().spawn().unwrap();
        let second = cat().stdin(first.stdout.take().unwrap()).spawn().unwrap();
        let mut input = first.stdin.take().unwrap();
        let writer = fiber::spawn(move || input.write_all(&pattern(1 << 20)));
        assert!(second.wait_with_output().unwrap().stdout == pattern(1 << 20));
        writer.join().unwrap().unwrap();
        assert!(first.wait().unwrap().success());
    }

    fn an_interrupted_wait_leaves_the_child_and_its_status() {
        let mut child = cat().spawn().unwrap();
        let _input = child.stdin.take();
        assert!(fiber::timeout(MOMENT, || child.wait()).is_err());
        assert!(would_wait(child.wait_async()));
        assert_eq!(child.try_wait().unwrap(), None);
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn a_dropped_child_is_killed_only_if_asked_and_is_reaped_after_its_runtime() {
    for kills in [false, true] {
        let start = move || {
            let mut child = cat().kill_on_drop(kills).spawn().unwrap();
            (child.id(), child.stdin.take().unwrap(), child.stdout.take().unwrap())
        };
        let (id, mut input, mut output) = runtime(1).spawn_fiber(start).join().unwrap();
        let _fails_if_killed = input.write_all(b"alive");
        drop(input);
        let mut echo = String::new();
        output.read_to_string(&mut echo).unwrap();
        assert_eq!(echo, if kills { "" } else { "alive" });
        is_reaped(id);
    }
}

#[test]
fn a_cancelled_status_kills_its_child_and_starts_no_other() {
    let ((reader, writer), dir) = (std::io::pipe().unwrap(), tempfile::tempdir().unwrap());
    let (never, mark) = (fifo(&dir), dir.path().join("mark"));
    let mut touch = Command::new("touch");
    touch.arg(&mark);
    let job = fiber::spawn(move || {
        let script = ["-c", "echo $$; read line <$0"];
        let first = Command::new("sh").args(script).arg(never).stdout(writer).status();
        [first.map(drop), touch.spawn().map(drop), touch.output().map(drop)]
    });
    let id = BufReader::new(reader).lines().next().unwrap().unwrap().parse().unwrap();
    job.cancel();
    assert!(
        job.join().unwrap().iter().all(|result| result.as_ref().is_err_and(Cancelled::matches))
    );
    is_reaped(id);
    assert!(!mark.exists());
}

#[test]
fn a_wait_needs_no_descriptor() {
    passes_in_child(|| {
        let _started_while_it_can_be = fiber_bridge::Handle::current();
        let mut child = cat().spawn().unwrap();
        let input = child.stdin.take();
        set_limit(libc::RLIMIT_NOFILE, 0);
        assert!(fiber::timeout(MOMENT, || child.wait()).is_err());
        drop(input);
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn a_file_of_ours_can_be_its_output() {
    let path = tempfile::NamedTempFile::new().unwrap();
    let file = fiber_bridge::fs::File::create(&path).unwrap();
    assert!(Command::new("echo").arg("kept").stdout(file).status().unwrap().success());
    assert_eq!(std::fs::read(&path).unwrap(), b"kept\n");
}

async fn through_tokios_traits() {
    let mut child = cat().spawn_async().await.unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sent, mut received) = (pattern(1 << 20), Vec::new());
    let send = async {
        tokio::io::copy(&mut &sent[..], &mut input).await.unwrap();
        drop(input);
    };
    let receive = tokio::io::AsyncReadExt::read_to_end(&mut output, &mut received);
    futures::future::join(send, receive).await.1.unwrap();
    assert!(received == sent && child.wait_async().await.unwrap().success());
}

on_every_host! {
    fn its_pipes_have_tokios_traits() {
        fiber::block_on(through_tokios_traits());
    }
}

#[test]
fn a_bare_task_of_tokios_can_use_its_pipes() {
    integration_tests::with_deadline(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        tokio.block_on(tokio.spawn(through_tokios_traits())).unwrap();
    });
}
