//! Waits for the program's locks, which fibers and real threads may share.
//!
//! A lock stays what it was, and real threads go on waiting for it in the kernel. A fiber that
//! finds it taken enlists in one `table`, under the lock's address, and suspends. Every call that
//! releases a lock, on whichever thread, looks there too. No cancellation ends such a wait.
//!
//! Rust's locks all wait through libc's `syscall`, which `futex` hooks. glibc's own make that call
//! inline, so each kind has its hooks. What cannot suspend makes the real call, and the watchdog
//! hands its worker over: a lock that other processes share or that the kernel has a part in, one
//! that may be the `allocator`'s, and any in a critical section of the runtime.

mod allocator;
mod attribute;
mod barrier;
mod condition;
mod deadline;
mod futex;
mod memory;
mod mutex;
mod rwlock;
mod semaphore;
mod table;
mod threads;

use fiber_bridge::interpose;

pub(crate) use self::allocator::examine as examine_allocator;
pub(crate) use self::table::forget_all;
use crate::hook::Symbol;

pub(crate) static FAMILIES: [&[&Symbol]; 11] = [
    futex::SYMBOLS,
    mutex::waits::SYMBOLS,
    mutex::SYMBOLS,
    condition::SYMBOLS,
    rwlock::waits::SYMBOLS,
    rwlock::SYMBOLS,
    semaphore::waits::SYMBOLS,
    semaphore::SYMBOLS,
    barrier::SYMBOLS,
    threads::SYMBOLS,
    threads::once::SYMBOLS,
];

/// Whether the caller, which is in a hook's body, may wait in the table.
fn may_suspend() -> bool {
    interpose::may_suspend_in_lock() && table::is_served()
}
