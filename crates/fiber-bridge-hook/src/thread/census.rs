//! Ends the process when the last of the program's threads has ended.
//!
//! glibc does that by its count of kernel threads, in which the runtime's own would stay for ever.
//! It matters once the first thread has called `pthread_exit`. So the program's threads are counted
//! here, the real ones by the destructor of a key.

use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// How often glibc goes through a thread's keys, at most.
pub(super) const DESTRUCTOR_ROUNDS: usize = 4;

/// The first thread, and those that have been announced.
static THREADS: AtomicUsize = AtomicUsize::new(1);

/// Counts a thread that is about to be started.
pub(crate) fn announce() {
    THREADS.fetch_add(1, SeqCst);
}

/// Stops counting a thread. If it was the last, the process exits.
pub(crate) fn depart() {
    if THREADS.fetch_sub(1, SeqCst) == 1 {
        // SAFETY: glibc makes the same call at this point.
        unsafe { libc::exit(0) };
    }
}

/// Has the caller, which is a real thread that is counted, [`depart`] after its other destructors.
pub(crate) fn depart_at_exit() {
    static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: `key` is valid for writing.
        (unsafe { libc::pthread_key_create(&mut key, Some(count_down)) } == 0).then_some(key)
    });
    fn set(rounds: usize) {
        // SAFETY: the key is never deleted, and its value is never followed.
        KEY.map(|key| unsafe { libc::pthread_setspecific(key, ptr::without_provenance(rounds)) });
    }
    extern "C" fn count_down(rounds: *mut c_void) {
        if rounds.addr() > 1 { set(rounds.addr() - 1) } else { depart() }
    }
    set(DESTRUCTOR_ROUNDS);
}

/// In a new child, the thread that has forked is the only one.
pub(super) fn start_anew() {
    THREADS.store(1, SeqCst);
}
