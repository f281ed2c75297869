//! Critical sections: code in which a hooked libc call must not enter the runtime.
//!
//! The runtime is in one while it holds a lock or uses its worker. What it calls there, such as a
//! waker or the allocator, may wait for a lock through libc, and must then block and not suspend.
//! A signal handler is one too, because it may have interrupted anything.
//!
//! Each identity counts the sections that it is in. Only a program with hooks pays for that.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, thread};

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
thread_local!(static IS_STARTING: Cell<bool> = const { Cell::new(false) });
static IS_COUNTED: AtomicBool = AtomicBool::new(false);

/// Has the runtime count its own sections from now on. It is called before `main`.
pub fn count_sections() {
    IS_COUNTED.store(true, Relaxed);
}

/// Whether the program has hooks.
#[inline]
pub(crate) fn are_counted() -> bool {
    IS_COUNTED.load(Relaxed)
}

/// How many sections the caller is in. It is safe to ask in a signal handler.
#[inline(never)]
pub fn depth() -> u32 {
    DEPTH.get()
}

/// Sets the [`depth`]. It is no guard, so that a signal handler may leave by `siglongjmp`.
#[inline(never)]
pub fn set_depth(depth: u32) {
    DEPTH.set(depth);
}

#[inline(always)]
pub(crate) fn enter() {
    if IS_COUNTED.load(Relaxed) {
        add(1);
    }
}

#[inline(always)]
pub(crate) fn leave() {
    if IS_COUNTED.load(Relaxed) {
        add(-1);
    }
}

/// Calls `body` in a section. It must not suspend.
#[inline(always)]
pub fn section<T>(body: impl FnOnce() -> T) -> T {
    let is_counted = are_counted();
    is_counted.then(|| add(1));
    let _leave = scopeguard::guard((), |()| _ = is_counted.then(|| add(-1)));
    body()
}

/// Starts one of the runtime's own threads, which is never a virtual one.
pub fn start_thread<T: Send + 'static>(
    builder: thread::Builder,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    starting_thread(|| builder.spawn(body))
}

/// Calls `start`, which starts such a thread, in a section.
pub(crate) fn starting_thread<T>(start: impl FnOnce() -> T) -> T {
    let _restore = scopeguard::guard(IS_STARTING.replace(true), |before| IS_STARTING.set(before));
    section(start)
}

/// Whether the thread that the caller is starting is the runtime's.
pub fn is_starting_thread() -> bool {
    IS_STARTING.get()
}

/// It saturates, since a section may have begun before they were counted.
#[cold]
#[inline(never)]
fn add(step: i32) {
    DEPTH.set(DEPTH.get().saturating_add_signed(step));
}
