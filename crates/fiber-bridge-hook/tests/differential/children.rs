//! `waitpid` and its relatives.

use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{ChildStdin, Command, Stdio};
use std::ptr::null_mut;

use libc::{ECHILD, P_ALL, P_PID, P_PIDFD, WEXITED, pid_t};

use crate::harness::{alike, when_blocked};
use crate::sys::call;

/// A child that exits with 7 once its input is closed.
#[expect(clippy::zombie_processes, reason = "the cases reap it themselves")]
fn child() -> (pid_t, ChildStdin) {
    let mut shell = Command::new("sh");
    let mut child = shell.args(["-c", "read line; exit 7"]).stdin(Stdio::piped()).spawn().unwrap();
    (child.id() as pid_t, child.stdin.take().unwrap())
}

fn exiting_when_blocked() -> pid_t {
    let (pid, input) = child();
    when_blocked(move || drop(input));
    pid
}

#[test]
fn an_exit_is_waited_for_by_pid_by_group_and_as_any() {
    for form in 0..4 {
        let seen = alike(move || {
            let (pid, mut status) = (exiting_when_blocked(), 0);
            let found = match form {
                0 => call!(waitpid(pid, &mut status, 0)),
                1 => call!(waitpid(0, &mut status, 0)),
                2 => call!(wait(&mut status)),
                _ => call!(wait4(pid, &mut status, 0, null_mut())),
            };
            (
                found == Ok(pid as usize),
                libc::WEXITSTATUS(status),
                call!(waitpid(pid, null_mut(), 0)),
            )
        });
        assert_eq!(seen, (true, 7, Err(ECHILD)));
    }
}

#[test]
fn waitid_can_look_without_reaping() {
    for kind in [P_PID, P_PIDFD, P_ALL] {
        let seen = alike(move || {
            let pid = exiting_when_blocked();
            let fd = call!(syscall(libc::SYS_pidfd_open, pid, 0)).unwrap() as i32;
            // SAFETY: the descriptor is new, and all zeros are a valid `siginfo_t`.
            let (_pidfd, mut info) = unsafe { (OwnedFd::from_raw_fd(fd), std::mem::zeroed()) };
            let id = if kind == P_PIDFD { fd } else { pid } as u32;
            let results = [
                call!(waitid(kind, id, &mut info, 0)),
                call!(waitid(kind, id, &mut info, WEXITED | libc::WNOWAIT)),
                call!(waitid(kind, id, null_mut(), WEXITED)),
                call!(waitid(kind, id, null_mut(), WEXITED)),
            ];
            // SAFETY: these fields are set for a child's exit.
            (results, unsafe { (info.si_pid() == pid, info.si_status()) })
        });
        assert_eq!(seen, ([Err(libc::EINVAL), Ok(0), Ok(0), Err(ECHILD)], (true, 7)));
    }
}

#[test]
fn a_stop_is_reported_and_wnohang_does_not_wait() {
    let seen = alike(|| {
        let ((pid, _input), mut status) = (child(), 0);
        let running = call!(waitpid(pid, &mut status, libc::WNOHANG));
        when_blocked(move || call!(kill(pid, libc::SIGSTOP)));
        call!(waitpid(pid, &mut status, libc::WUNTRACED)).unwrap();
        let stopped = libc::WIFSTOPPED(status);
        when_blocked(move || call!(kill(pid, libc::SIGKILL)));
        call!(waitpid(pid, &mut status, 0)).unwrap();
        (running, stopped, libc::WTERMSIG(status))
    });
    assert_eq!(seen, (Ok(0), true, libc::SIGKILL));
}

#[test]
fn a_traced_child_reports_its_stop_unasked() {
    let seen = alike(|| {
        let ((mut input, go), mut status) = (std::io::pipe().unwrap(), 0);
        let pid = call!(fork()).unwrap() as pid_t;
        if pid == 0 {
            // SAFETY: the child makes only calls that are safe after a fork.
            unsafe {
                libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0);
                let _go = std::io::Read::read(&mut input, &mut [0]);
                libc::kill(libc::getpid(), libc::SIGSTOP);
                libc::_exit(0);
            }
        }
        when_blocked(move || crate::sys::write(&go, b"x"));
        call!(waitpid(pid, &mut status, 0)).unwrap();
        call!(kill(pid, libc::SIGKILL)).unwrap();
        call!(waitpid(pid, null_mut(), 0)).unwrap();
        libc::WIFSTOPPED(status)
    });
    assert!(seen);
}
