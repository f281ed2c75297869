//! Children whose handles were dropped while they ran are reaped here.
//!
//! They may outlast every runtime, and `SIGCHLD` is the user's. So one thread asks after them, less
//! and less often, and exits when none is left.

#![forbid(unsafe_code)]

use std::process::Child;
use std::sync::LazyLock;
use std::time::Duration;
use std::{mem, thread};

use crate::sys::lock::Mutex;
use crate::sys::{Parker, Process, critical};
use crate::warn::warn;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(256);

struct Orphans {
    /// Those that the thread has not taken yet.
    new: Vec<Child>,
    /// The process in which the thread runs, if it does.
    reaper: Option<Process>,
}

static ORPHANS: Mutex<Orphans> = Mutex::new(Orphans { new: Vec::new(), reaper: None });
static ADOPTED: LazyLock<Parker> = LazyLock::new(Parker::default);

/// Whether it has yet to be reaped. If it has exited, this reaps it.
pub(super) fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

pub(super) fn adopt(child: Child) {
    let mut orphans = ORPHANS.lock();
    orphans.new.push(child);
    if orphans.reaper.is_some_and(|process| !process.is_ancestor()) {
        ADOPTED.unpark();
        return;
    }
    match critical::start_thread(thread::Builder::new().name("fiber-reaper".into()), reap) {
        Ok(_) => orphans.reaper = Some(Process::current()),
        Err(error) => {
            orphans.new.retain_mut(is_running);
            drop(orphans);
            warn(format_args!("dropped child processes wait for a thread to reap them: {error}"));
        }
    }
}

fn reap() {
    let (mut children, mut pause) = (Vec::new(), SHORTEST_PAUSE);
    loop {
        // However fast they come, all are asked after only this often.
        thread::sleep(SHORTEST_PAUSE * (1 + children.len() as u32 / 100));
        children.retain_mut(is_running);
        let mut orphans = ORPHANS.lock();
        if orphans.new.is_empty() && children.is_empty() {
            orphans.reaper = None;
            return;
        }
        if orphans.new.is_empty() {
            drop(orphans);
            ADOPTED.park_for(Some(pause));
            orphans = ORPHANS.lock();
        }
        pause = if orphans.new.is_empty() { LONGEST_PAUSE.min(pause * 2) } else { SHORTEST_PAUSE };
        children.extend(mem::take(&mut orphans.new));
    }
}
