//! Putting a kernel thread to sleep.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, ptr};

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
            let limit = limit.map(super::poll::timespec);
            futex(self.0.as_ptr(), libc::FUTEX_WAIT, SLEEPING, limit.as_ref());
        }
        self.0.swap(EMPTY, Acquire) == NOTIFIED
    }

    /// Leaves the token. It enters the kernel only if the other thread is asleep.
    pub(crate) fn unpark(&self) {
        if self.0.swap(NOTIFIED, Release) == SLEEPING {
            futex(self.0.as_ptr(), libc::FUTEX_WAKE, 1, None);
        }
    }
}

/// Waits or wakes in the kernel, also under hooks. The kernel checks the word's address.
pub(super) fn futex(word: *mut u32, operation: i32, value: u32, limit: Option<&libc::timespec>) {
    let (operation, limit) =
        (operation | libc::FUTEX_PRIVATE_FLAG, limit.map_or(ptr::null(), ptr::from_ref));
    let _errno = super::thread::KeepErrno::new();
    // SAFETY: neither operation writes to the word, and the limit is valid for the call.
    super::critical::section(|| unsafe {
        libc::syscall(libc::SYS_futex, word, operation, value, limit)
    });
}
