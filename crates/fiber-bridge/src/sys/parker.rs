//! Putting a kernel thread to sleep.

use std::hint;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::platform::futex;

const EMPTY: u32 = 0;
const NOTIFIED: u32 = 1;
const SLEEPING: u32 = 2;
/// How often a thread looks for its token before it sleeps: a few microseconds.
const SPINS: u32 = 100;

/// A token that one thread at a time waits for. Unlike `thread::park` it needs no thread-local,
/// takes four bytes, and leaves the token of the user's own `thread::park` alone.
#[derive(Debug, Default)]
pub(crate) struct Parker(AtomicU32);

impl Parker {
    /// Waits for the token, and takes it.
    pub(crate) fn park(&self) {
        while !self.park_for(None) {}
    }

    /// Waits for the token for up to `limit`, and says whether it took it. A signal ends it early.
    pub(crate) fn park_for(&self, limit: Option<Duration>) -> bool {
        (0..SPINS).take_while(|_| self.0.load(Relaxed) == EMPTY).for_each(|_| hint::spin_loop());
        if self.0.compare_exchange(EMPTY, SLEEPING, Relaxed, Relaxed).is_ok() {
            futex::wait(&self.0, SLEEPING, limit);
        }
        self.0.swap(EMPTY, Acquire) == NOTIFIED
    }

    /// Leaves the token. It enters the kernel only if the other thread is asleep.
    pub(crate) fn unpark(&self) {
        if self.0.swap(NOTIFIED, Release) == SLEEPING {
            futex::wake_one(&self.0);
        }
    }
}
