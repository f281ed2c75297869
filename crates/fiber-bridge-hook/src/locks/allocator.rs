//! Tells the locks that may be the allocator's, whose waiters must never suspend.
//!
//! The runtime allocates to suspend a fiber and to wake one, and a worker allocates between jobs.
//! glibc's allocator waits past every hook. jemalloc and mimalloc take pthread mutexes, and
//! tcmalloc makes plain futex calls, and nothing tells those from the program's own. So with another
//! allocator than glibc's, such waits keep their kernel thread.

use std::ffi::CStr;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::check::object_at;

static IS_GLIBCS: AtomicBool = AtomicBool::new(false);

/// Finds out which allocator is in use. It allocates, so no hook can be the first to ask.
pub(crate) fn examine() {
    static IS_KNOWN: AtomicBool = AtomicBool::new(false);
    if !IS_KNOWN.load(SeqCst) {
        // SAFETY: the name is a C string.
        let home =
            |name: &CStr| object_at(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).0;
        let is_glibcs = home(c"malloc") == home(c"gnu_get_libc_version") && rust_uses_malloc();
        IS_GLIBCS.fetch_or(is_glibcs, SeqCst);
        IS_KNOWN.store(true, SeqCst);
    }
}

/// glibc gives a thread the small block that it has just freed.
fn rust_uses_malloc() -> bool {
    const SIZE: usize = 500;
    (0..8).any(|_| {
        let block = black_box(Vec::<u8>::with_capacity(SIZE));
        let freed = block.as_ptr().addr();
        drop(block);
        // SAFETY: the block is freed once.
        unsafe {
            let block = black_box(libc::malloc(SIZE));
            libc::free(block);
            block.addr() == freed
        }
    })
}

/// Whether both C and Rust are known to allocate from glibc.
#[inline]
pub(super) fn is_glibcs() -> bool {
    IS_GLIBCS.load(SeqCst)
}
