//! What the watchdog has seen of one turn, and what the kernel says that its thread is doing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::scheduler::{Activity, Count};
use crate::sys::thread::{KernelThread, RunState};

/// How old a sample of an earlier turn may be, and still say something about this one.
const FRESH: Duration = Duration::from_millis(3);

/// One turn of one thread.
pub(super) struct Watch {
    pub(super) thread: Arc<Activity>,
    pub(super) turns: u64,
    pub(super) since: Instant,
    /// The thread's CPU time when it was first read in this turn.
    first_cpu: Option<Duration>,
    /// The same when it was last read, and at what time.
    last_cpu: Option<(Duration, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doing {
    Unknown,
    /// It has taken this much CPU time in this turn.
    Computing(Duration),
    WaitingForDisk,
    Sleeping,
}

impl Watch {
    /// Watches the turn that `thread` is in. `earlier` is the watch of one before.
    pub(super) fn new(thread: Arc<Activity>, earlier: Option<Watch>, now: Instant) -> Watch {
        let last_cpu = earlier.and_then(|watch| watch.last_cpu).filter(|last| now - last.1 < FRESH);
        Watch { turns: thread.get(Count::Turns), thread, since: now, first_cpu: None, last_cpu }
    }

    /// Whether the turn is still under way.
    pub(super) fn goes_on(&self) -> bool {
        self.thread.get(Count::Turns) == self.turns && self.thread.is_in_job()
    }

    /// What the thread has been doing since the last call.
    pub(super) fn sample(&mut self, now: Instant) -> Doing {
        let cpu: Duration = self.thread.threads().filter_map(KernelThread::cpu_time).sum();
        let computing = Doing::Computing(cpu.saturating_sub(*self.first_cpu.get_or_insert(cpu)));
        let Some((last, last_at)) = self.last_cpu.replace((cpu, now)) else {
            return Doing::Unknown;
        };
        // Reading a clock is much cheaper than asking for the state.
        if cpu.saturating_sub(last) * 4 >= now - last_at {
            return computing;
        }
        match self.thread.threads().map(KernelThread::run_state).min().flatten() {
            Some(RunState::Running) => computing,
            Some(RunState::Sleeping) => Doing::Sleeping,
            // Without `/proc`, a thread that waits for a core looks the same.
            Some(RunState::Uninterruptible) | None => Doing::WaitingForDisk,
        }
    }
}
