//! Keeps tokio's paused clock still while one of its tasks awaits a job of ours.
//!
//! That clock jumps to the next timer as soon as tokio has nothing to do, so a timeout around a job
//! would fire before the job had started. It does not jump while a `spawn_blocking` closure runs,
//! and one of those therefore stands in for the job.

use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};

/// How often the stand-in looks at the job.
const STEP: Duration = Duration::from_micros(500);
/// At how many looks the job may be waiting. It may be waiting for one of tokio's tasks, and that
/// for the clock.
const MOST_WAITS: u32 = 100;

/// What a job means for the clock.
pub(crate) enum Progress {
    Runs,
    Waits,
    /// It has ended, nobody awaits it, or it may be waiting for one of tokio's timers.
    Over,
}

/// Whether this is a tokio runtime whose clock is paused. The only way to ask is to watch it.
pub(crate) fn is_clock_paused() -> bool {
    let may_pause = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
    Handle::try_current().is_ok_and(may_pause) && {
        let before = tokio::time::Instant::now();
        let (earlier, later) = (Instant::now(), Instant::now());
        earlier < later && before == tokio::time::Instant::now()
    }
}

pub(crate) fn hold_clock(progress: impl Fn() -> Progress + Send + 'static) {
    tokio::task::spawn_blocking(move || {
        let mut waits = 0;
        while waits < MOST_WAITS {
            match progress() {
                Progress::Runs => {}
                Progress::Waits => waits += 1,
                Progress::Over => return,
            }
            thread::sleep(STEP);
        }
    });
}
