//! Waits for the program's locks, which fibers and real threads may share.
//!
//! A lock stays what it was, and real threads go on waiting for it in the kernel. A fiber that
//! finds it taken enlists in one `table`, under the lock's address, and suspends. Every call that
//! releases a lock, on whichever thread, looks there too. No cancellation ends such a wait.
//!
//! Rust's locks all wait through libc's `syscall`, which `futex` hooks. glibc's own make that call
//! inline, so each kind has its hooks. What cannot suspend makes the real call, and the watchdog
//! hands its worker over: a lock that other processes share, one that may be the `allocator`'s, and
//! any in a critical section of the runtime. A lock that needs a real thread id is held by a `proxy`.

mod allocator;
mod attribute;
mod barrier;
mod c11;
mod condition;
mod deadline;
pub(crate) mod futex;
mod memory;
mod mutex;
// With `panic = "abort"`, an exception from `std::call_once` could not pass through the hook.
#[cfg(panic = "unwind")]
mod once;
mod proxy;
mod rwlock;
mod semaphore;
mod spin;
mod table;
mod threads;

pub(crate) use self::table::{forget_all, ring as ring_for_overdue};
pub(crate) use self::threads::join as join_kernel_thread;
use crate::hook::Symbol;
use crate::loader::LoadLock;

pub(crate) static FAMILIES: &[&[&Symbol]] = &[
    c11::SYMBOLS,
    mutex::SYMBOLS,
    condition::SYMBOLS,
    spin::SYMBOLS,
    rwlock::SYMBOLS,
    semaphore::post::SYMBOLS,
    semaphore::SYMBOLS,
    barrier::SYMBOLS,
    threads::SYMBOLS,
    #[cfg(panic = "unwind")]
    once::SYMBOLS,
];

/// Does what allocates, and so cannot be left to a hook that the allocator may have called.
pub(crate) fn prepare() {
    LoadLock::get();
    allocator::examine();
    table::is_served();
}
