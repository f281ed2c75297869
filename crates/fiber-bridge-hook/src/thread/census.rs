//! Has the process end when the last of the program's threads does.
//!
//! glibc counts the threads, and whichever takes the count to zero calls `exit`. That matters once the
//! first thread has called `pthread_exit`, and in a forked child. Virtual threads are added to that
//! count, and threads that the program does not know of are taken off it.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::raw;

/// glibc exports its count for debuggers, and changes it atomically.
pub(super) static THREADS: LazyLock<Option<&AtomicU32>> = LazyLock::new(|| {
    // SAFETY: that is the variable's type.
    Some(unsafe { AtomicU32::from_ptr(raw::symbol(c"__nptl_nthreads")?.cast()) })
});

/// Counts a virtual thread that is about to start.
pub(super) fn announce() {
    THREADS.map(|threads| threads.fetch_add(1, SeqCst));
}

/// Stops counting the caller. If it was the last, the process exits.
pub(super) fn depart() {
    if THREADS.is_some_and(|threads| threads.fetch_sub(1, SeqCst) == 1) {
        // SAFETY: glibc makes the same call at this point.
        unsafe { libc::exit(0) };
    }
}

/// Whether the caller is the process's only thread.
pub(crate) fn is_alone() -> bool {
    THREADS.is_some_and(|threads| threads.load(SeqCst) == 1)
}

/// Whether the last thread has ended, and is on its way through `exit`.
pub(crate) fn is_over() -> bool {
    THREADS.is_some_and(|threads| threads.load(SeqCst) == 0)
}

/// Calls the routine of a new real thread, which does not count meanwhile.
///
/// It reaches no thread-local afterwards, since the routine may have changed identities.
pub(crate) fn uncounted<T>(was_over: bool, routine: impl FnOnce() -> T) -> T {
    let Some(threads) = *THREADS else { return routine() };
    if was_over {
        _ = threads.fetch_sub(1, SeqCst)
    } else {
        depart()
    }
    let value = routine();
    // glibc is going to count it out, and must not come to zero a second time.
    while threads.fetch_update(SeqCst, SeqCst, |count| (count > 0).then_some(count + 1)).is_err() {
        // SAFETY: with no descriptors and no limit, the call only sleeps.
        let _interrupted = unsafe { raw::call(libc::SYS_ppoll, [0; 4]) };
    }
    value
}
