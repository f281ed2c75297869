//! What a job has if it is a virtual thread: one that `pthread_create` has started.

use std::fmt;
use std::pin::Pin;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::carrier::Carrier;
use crate::sys::cpu;
use crate::sys::lock::Mutex;

/// About what the hooks keep for a thread.
const THREAD_BYTES: usize = 320;

/// The side of a virtual thread that knows libc. All but `is_pinned` are called on the thread itself.
pub trait VirtualThread: Send + Sync {
    /// Runs it from its start to its end.
    fn run(&self);

    /// It is about to be suspended. `false` has it wait on its kernel thread instead.
    fn leave(&self) -> bool;

    /// It has been resumed, on this or another kernel thread.
    fn arrive(&self);

    /// Whether it waits in one of libc's calls, and not in one of this library's.
    fn is_in_hook(&self) -> bool;

    /// Whether it keeps its kernel thread, which is then of no use to any other job.
    fn is_pinned(&self) -> bool;
}

/// The debugger's script finds the name at its start.
#[repr(C)]
pub(crate) struct ThreadPart {
    pub(crate) name: ThreadName,
    pub(crate) thread: Weak<dyn VirtualThread>,
    /// Its carrier, until a worker starts it.
    pub(crate) carrier: Mutex<Option<Carrier>>,
    /// Makes a timer. Those lie above this module.
    pub(crate) timer: fn(Duration) -> Pin<Box<dyn Future<Output = ()>>>,
    /// How often it has waited in a hook.
    pub(crate) hooked_waits: AtomicU32,
}

impl ThreadPart {
    /// Starts to load what the thread touches when it arrives, and the counts before that.
    #[inline]
    pub(crate) fn prefetch(&self) {
        cpu::prefetch(
            self.thread.as_ptr().addr().wrapping_sub(2 * size_of::<usize>()),
            THREAD_BYTES,
        );
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.thread.upgrade().is_some_and(|thread| thread.is_pinned())
    }
}

impl fmt::Debug for ThreadPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.with(|name| name.fmt(f))
    }
}

/// A name as the kernel keeps it: up to 15 bytes, and zeroes. Any thread may change it.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct ThreadName([AtomicU64; 2]);

impl ThreadName {
    pub(crate) fn set(&self, name: [u8; 16]) {
        let words = self.0.iter().zip(name.as_chunks().0);
        words.for_each(|(word, bytes)| word.store(u64::from_ne_bytes(*bytes), Relaxed));
    }

    pub(crate) fn get(&self) -> [u8; 16] {
        let words = self.0.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
        std::array::from_fn(|index| words.as_flattened()[index])
    }

    /// Calls `f` with as much of it as is text. It does not allocate.
    pub(crate) fn with<R>(&self, f: impl FnOnce(&str) -> R) -> R {
        let name = self.get();
        let text = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        f(text.trim_end_matches('\0'))
    }
}
