//! The thread that lets notifications lapse.
//!
//! It is started when a list first needs it, and ends once none has for a while. It is not a timer
//! of a runtime, because locks and channels work without one.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Weak;
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

use super::Watched;
use crate::shim::Mutex;
use crate::sys::Process;
use crate::sys::critical;

/// A notification lapses after one to two of these. That is far longer than a wake-up takes, so
/// waiters keep their order, and short enough to pass for a hiccup of the kernel's scheduler.
const TICK: Duration = Duration::from_millis(10);
/// How many ticks without work end the thread.
const IDLE_TICKS: u32 = 20;
/// How many of the last alarms are searched for the one that is about to be set.
const RECENT: usize = 8;
/// It runs nothing but wakers.
const STACK_SIZE: usize = 256 << 10;

static PENDING: Mutex<Pending> = Mutex::new(Pending { work: Vec::new(), running_in: None });

struct Pending {
    work: Vec<Work>,
    /// The process that has the thread. A forked child must start its own.
    running_in: Option<Process>,
}

enum Work {
    Queue(Weak<dyn Watched>),
    Alarm(Waker),
}

impl Work {
    fn is_same_alarm(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Alarm(one), Self::Alarm(other)) if one.will_wake(other))
    }

    /// Returns whether there is more to do at the next tick.
    fn tick(&self) -> bool {
        let tick = || match self {
            Self::Queue(queue) => queue.upgrade().is_some_and(|queue| queue.tick()),
            Self::Alarm(waker) => {
                waker.wake_by_ref();
                false
            }
        };
        // One waker's panic must not leave every other list without a rescuer.
        panic::catch_unwind(AssertUnwindSafe(tick)).unwrap_or(matches!(self, Self::Queue(_)))
    }
}

/// Ticks `queue` for as long as it asks for that.
pub(super) fn watch(queue: Weak<dyn Watched>) {
    submit(Work::Queue(queue));
}

/// Wakes `waker` at the next tick, for a caller that limits a wait in real time.
pub(crate) fn wake_soon(waker: &Waker) {
    submit(Work::Alarm(waker.clone()));
}

fn submit(work: Work) {
    let process = Process::current();
    let mut pending = PENDING.lock();
    let running_in = pending.running_in.replace(process);
    if running_in.is_some_and(Process::is_ancestor) {
        // These wakers belong to jobs of the parent.
        mem::forget(mem::take(&mut pending.work));
    }
    // A loop of short waits would otherwise leave thousands of alarms for one tick.
    if !pending.work.iter().rev().take(RECENT).any(|other| other.is_same_alarm(&work)) {
        pending.work.push(work);
    }
    drop(pending);
    let builder = || thread::Builder::new().name("fiber-rescuer".into()).stack_size(STACK_SIZE);
    if running_in.is_none_or(Process::is_ancestor)
        && critical::start_thread(builder(), run).is_err()
    {
        // With no thread to be had, everything lapses at once: unfair, but nobody hangs.
        let mut pending = PENDING.lock();
        pending.running_in = None;
        let work = mem::take(&mut pending.work);
        drop(pending);
        work.iter().for_each(|work| while work.tick() {});
    }
}

fn run() {
    let (mut work, mut idle_ticks) = (Vec::new(), 0);
    loop {
        thread::sleep(TICK);
        let mut pending = PENDING.lock();
        work.append(&mut pending.work);
        idle_ticks = if work.is_empty() { idle_ticks + 1 } else { 0 };
        if idle_ticks == IDLE_TICKS {
            *pending = Pending { work: Vec::new(), running_in: None };
            return;
        }
        drop(pending);
        work.retain(Work::tick);
    }
}
