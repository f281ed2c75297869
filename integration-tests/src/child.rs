//! Runs a test in a process of its own: one that may crash, or that counts what the process has.

use std::process::Output;
use std::{env, thread};

use crate::target;

/// The seconds after which a child is taken to hang.
const HANG: u32 = 120;
const IS_CHILD: &str = "INTEGRATION_TEST_CHILD";

/// Starts this test again in a child process, where this call runs `body`, and returns how that
/// ended. It must be called once, on the test's own thread.
pub fn in_child(body: impl FnOnce()) -> Output {
    if env::var_os(IS_CHILD).is_some() {
        restart_alarm();
        body();
        println!("{IS_CHILD} has ended");
        std::process::exit(0);
    }
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    target::command(env::current_exe().unwrap())
        .args([&test, "--exact", "--nocapture"])
        .env(IS_CHILD, "1")
        .output()
        .unwrap()
}

/// In a child, has a signal end it unless this is called again within [`HANG`].
pub(crate) fn restart_alarm() {
    if env::var_os(IS_CHILD).is_some() {
        // SAFETY: `alarm` has no preconditions.
        unsafe { libc::alarm(HANG) };
    }
}

/// [`in_child`] for a body that should run to its end. Returns the child's standard error.
#[track_caller]
pub fn passes_in_child(body: impl FnOnce()) -> String {
    let Output { status, stdout, stderr } = in_child(body);
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    let ended = stdout.contains(&format!("{IS_CHILD} has ended"));
    assert!(status.success() && ended, "the child failed ({status}):\n{stdout}\n{stderr}");
    stderr.into_owned()
}
