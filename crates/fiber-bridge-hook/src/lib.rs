//! Makes the blocking calls of unmodified libraries suspend a fiber, and not its thread.
//!
//! This crate defines `read`, `connect`, `poll`, `nanosleep` and libc's other blocking calls, so
//! the whole process calls them in place of glibc's: Rust code, C libraries, and libraries that
//! are loaded later. Inside [`enable`] they wait on the reactor. Everywhere else they pass straight
//! through. It needs no `LD_PRELOAD` and no link arguments.
//!
//! ```
//! use std::time::Duration;
//! use fiber_bridge::Runtime;
//!
//! fn legacy_call() {
//!     std::thread::sleep(Duration::from_millis(50));
//! }
//!
//! // One worker, and about 50 ms for all of them.
//! let runtime = Runtime::builder().workers(1).build()?;
//! // SAFETY: `legacy_call` holds no lock and uses no thread-local while it waits.
//! let hooked = || unsafe { fiber_bridge_hook::enable(legacy_call) };
//! let calls: Vec<_> = (0..100).map(|_| runtime.spawn_fiber(hooked)).collect();
//! for call in calls {
//!     call.join()?;
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! `docs/legacy-libraries.md` lists the calls, the libraries that have been tried, and each way in
//! which a hook differs from the kernel's call.

#![deny(missing_docs)]

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64")))]
compile_error!("fiber-bridge-hook is unsupported here: it needs 64-bit Linux with glibc");
#[cfg(target_feature = "crt-static")]
compile_error!("fiber-bridge-hook is unsupported here: glibc must be linked dynamically");

mod blocked;
mod calls;
mod check;
mod descriptor;
mod hook;
mod lease;
mod transfer;

use fiber_bridge::runtime::Builder;
use fiber_bridge::{fiber, interpose};

pub use check::{NotInterposed, check};

/// Calls `body` so that libc's blocking calls inside it suspend the fiber.
///
/// It works wherever [`fiber::is_fiber`] is true: in a fiber, in a task of fiber-bridge, and under
/// [`fiber::run`] on any executor. Anywhere else it only calls `body`. Jobs that `body` starts are
/// not hooked.
///
/// ```
/// use std::io::{Read, Write};
/// use std::os::unix::net::UnixStream;
/// use fiber_bridge::Runtime;
///
/// let runtime = Runtime::builder().workers(1).build()?;
/// let (mut near, mut far) = UnixStream::pair()?;
/// let read = move || near.read(&mut [0; 16]);
/// // SAFETY: std's sockets use no lock and no thread-local.
/// let reader = runtime.spawn_fiber(|| unsafe { fiber_bridge_hook::enable(read) });
/// // The only worker is free to run the writer.
/// runtime.spawn_fiber(move || far.write_all(b"hello"));
/// assert_eq!(reader.join()??, 5);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// A cancellation, a [`fiber::timeout`] or a shutdown fails a wait on a socket with `ECANCELED`,
/// and shuts the connection down, so that no later request gets the answer to this one. Sleeps,
/// and waits for pipes, children and the resolver, run to their end. Nothing is unwound: `body`
/// runs under [`fiber::no_unwind`], so a [`fiber::block_on`] in it goes on waiting where a
/// [`fiber::try_block_on`] would fail.
///
/// # Safety
///
/// Other fibers run on this thread during each call that waits. So, across such a call:
///
/// - `body` must not hold a lock that belongs to the thread, if another job may take it too. A
///   recursive one would let both in, and a plain one deadlocks the worker.
/// - It must not rely on thread-local state that another job may change, except `errno`.
/// - The fiber must not be [migratable](fiber::Builder::migratable).
///
/// A signal handler that can run on this thread must not make a hooked call that may block, or
/// close a descriptor that a fiber waits on. Non-blocking descriptors, and 1 and 2, are fine.
///
/// # Panics
///
/// In a fiber, if the hooks are not in effect; the message is that of [`check`]. Also as
/// [`fiber::block_on`] does in a task that can have no stack.
#[track_caller]
pub unsafe fn enable<T>(body: impl FnOnce() -> T) -> T {
    if !fiber::is_fiber() {
        return body();
    }
    check::require();
    // SAFETY: passed on to the caller.
    fiber::no_unwind(|| unsafe { interpose::enable(body) })
}

/// Calls `body` with the hooks off, so that its blocking calls hold the thread.
///
/// It is for a short call that cannot keep the contract of [`enable`], such as one into a logger
/// that writes to a socket under a lock.
pub fn disable<T>(body: impl FnOnce() -> T) -> T {
    interpose::disable(body)
}

/// Adds [`hook_all_fibers`](Self::hook_all_fibers) to a runtime's [`Builder`].
pub trait BuilderExt: sealed::Sealed {
    /// Hooks every fiber of the runtime from its start. Async tasks still need [`enable`].
    ///
    /// Unlike `enable`, it lets a cancellation unwind a fiber that is in one of fiber-bridge's own
    /// waits. A callback from C that makes one must use [`fiber::no_unwind`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use fiber_bridge::Runtime;
    /// use fiber_bridge_hook::BuilderExt;
    ///
    /// // SAFETY: the one fiber only sleeps.
    /// let runtime = unsafe { Runtime::builder().hook_all_fibers() }.build()?;
    /// runtime.spawn_fiber(|| std::thread::sleep(Duration::from_millis(1))).join()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Every fiber on the runtime must keep the contract of [`enable`], outside [`disable`].
    ///
    /// # Panics
    ///
    /// If the hooks are not in effect.
    unsafe fn hook_all_fibers(self) -> Self;
}

impl BuilderExt for Builder {
    #[track_caller]
    unsafe fn hook_all_fibers(self) -> Self {
        check::require();
        // SAFETY: passed on to the caller.
        unsafe { self.interpose_in_fibers() }
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Builder {}
}
