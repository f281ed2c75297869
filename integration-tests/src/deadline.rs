//! Turns a hang into a failure.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use crate::child;

/// Far longer than any test needs, even on a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Runs `test` on a plain thread of its own, and fails if it has not ended by [`DEADLINE`].
#[track_caller]
pub fn with_deadline<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test()
    });
    assert_eq!(ended.recv_timeout(DEADLINE), Err(RecvTimeoutError::Disconnected), "the test hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Holds this thread until `condition` is true. It is for states that give no signal.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE / 2, "it never happened that {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// [`eventually`] for work whose length depends on the machine. Each change of `measure` puts the
/// deadline off, so only work that stands still fails.
#[track_caller]
pub fn progresses_until(
    what: &str,
    mut measure: impl FnMut() -> usize,
    done: impl Fn(usize) -> bool,
) {
    let mut last = measure();
    while !done(last) {
        let earlier = last;
        eventually(what, || {
            last = measure();
            last != earlier
        });
        child::restart_alarm();
        thread::sleep(Duration::from_millis(1));
    }
}
