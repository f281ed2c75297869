//! Critical sections: code in which a hooked libc call must not enter the runtime.
//!
//! A signal handler is one, because it may have interrupted the runtime or the allocator. Each
//! identity counts the sections that it is in.

use std::cell::Cell;

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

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
