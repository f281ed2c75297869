//! Makes the blocking calls of unmodified libraries suspend a fiber, and not its thread.
//!
//! This crate defines `read`, `connect`, `poll`, `pthread_mutex_lock` and libc's other blocking
//! calls, so the whole process calls them in place of glibc's: Rust code, C libraries, and libraries
//! that are loaded later. Inside [`enable`] they suspend the fiber. Everywhere else they pass straight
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
//! let hooked = || fiber_bridge_hook::enable(legacy_call);
//! let calls: Vec<_> = (0..100).map(|_| runtime.spawn_fiber(hooked)).collect();
//! for call in calls {
//!     call.join()?;
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The hooks need Linux with a dynamically linked glibc. Elsewhere the same program builds and gives
//! the same results, and each blocking call holds a kernel thread.
//!
//! `docs/legacy-libraries.md` lists the calls and the libraries that have been tried, and `docs/hooks.md`
//! each way in which a hook differs from the kernel's call.

#![deny(missing_docs)]

#[cfg(hooks)]
mod blocked;
#[cfg(hooks)]
mod calls;
#[cfg_attr(not(hooks), path = "absent.rs")]
mod check;
#[cfg(hooks)]
mod clock;
#[cfg(hooks)]
mod descriptor;
#[cfg(hooks)]
mod epolls;
#[cfg(hooks)]
mod forking;
#[cfg(hooks)]
mod hook;
#[cfg(hooks)]
mod lease;
#[cfg(hooks)]
mod loader;
#[cfg(hooks)]
mod locks;
#[cfg(hooks)]
mod pthread;
#[cfg(hooks)]
mod reserved;
#[cfg(hooks)]
mod startup;
#[cfg(hooks)]
mod thread;
pub mod virtual_threads;

use fiber_bridge::runtime::Builder;
use fiber_bridge::{fiber, interpose};

pub use check::{NotInterposed, check};
/// Runs a whole function inside [`virtual_threads::enable`].
///
/// It goes before or after `#[tokio::main]`, `#[fiber_bridge::main]` and their kin. tokio's workers
/// and its blocking pool are then fibers, so a task that blocks costs no kernel thread.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber;
///
/// #[tokio::main]
/// #[fiber_bridge_hook::virtual_threads]
/// async fn main() {
///     let wait = || fiber::block_on(tokio::time::sleep(Duration::from_millis(10)));
///     let tasks: Vec<_> = (0..200).map(|_| tokio::spawn(async move { wait() })).collect();
///     for task in tasks {
///         task.await.unwrap();
///     }
/// }
/// ```
///
/// An async function needs one of those. Alone, it may be polled on any thread.
///
/// ```compile_fail
/// #[fiber_bridge_hook::virtual_threads]
/// async fn serve() {}
/// ```
pub use fiber_bridge_macros::virtual_threads;

/// Calls `body` so that libc's blocking calls inside it suspend the fiber.
///
/// It works wherever [`fiber::is_fiber`] is true: in a fiber, in a task of fiber-bridge, and under
/// [`fiber::run`] on any executor. Anywhere else it only calls `body`. Jobs that `body` starts are
/// not hooked. If the hooks [cannot take effect](check), the calls hold a kernel thread instead, and
/// one warning says why. A platform that has no hooks gets no warning.
///
/// ```
/// use std::io::{Read, Write};
/// use std::os::unix::net::UnixStream;
/// use fiber_bridge::Runtime;
///
/// let runtime = Runtime::builder().workers(1).build()?;
/// let (mut near, mut far) = UnixStream::pair()?;
/// let read = move || near.read(&mut [0; 16]);
/// let reader = runtime.spawn_fiber(|| fiber_bridge_hook::enable(read));
/// // The only worker is free to run the writer.
/// runtime.spawn_fiber(move || far.write_all(b"hello"));
/// assert_eq!(reader.join()??, 5);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// A cancellation, a [`fiber::timeout`] or a shutdown fails a wait for a descriptor or a child with
/// `ECANCELED`. A connection is shut down, so that no later request gets the answer to this one.
/// Sleeps, and waits for locks, files and the resolver, run to their end. Nothing is unwound: `body`
/// runs under [`fiber::no_unwind`], so a [`fiber::block_on`] in it goes on waiting where a
/// [`fiber::try_block_on`] would fail.
///
/// # Locks
///
/// `body` may hold locks and use thread-locals across its calls, since the fiber is a thread to it.
/// A wait for a lock suspends it too, whether a fiber or a real thread is the holder.
pub fn enable<T>(body: impl FnOnce() -> T) -> T {
    if !fiber::is_fiber() {
        return body();
    }
    fiber::no_unwind(|| if check::are_in_effect() { interpose::enable(body) } else { body() })
}

/// Calls `body` with the hooks off, so that its blocking calls hold the thread.
///
/// It is for a call that a cancellation must not fail, or that a hook would get wrong.
///
/// ```
/// use std::io::{Read, Write};
/// use std::time::Duration;
/// use fiber_bridge::fiber;
/// use fiber_bridge_hook::{disable, enable};
///
/// let (mut reader, mut writer) = std::io::pipe()?;
/// let read = move || enable(|| disable(|| reader.read(&mut [0; 16])));
/// let patient = fiber::spawn(|| fiber::timeout(Duration::from_millis(1), read));
/// std::thread::sleep(Duration::from_millis(20));
/// writer.write_all(b"late")?;
/// assert_eq!(patient.join()?.unwrap()?, 4);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn disable<T>(body: impl FnOnce() -> T) -> T {
    interpose::disable(body)
}

/// Adds [`hook_all_fibers`](Self::hook_all_fibers) to a runtime's [`Builder`].
///
/// ```
/// use fiber_bridge_hook::BuilderExt;
///
/// let runtime = fiber_bridge::Runtime::builder().workers(1).hook_all_fibers().build()?;
/// # Ok::<(), std::io::Error>(())
/// ```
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
    /// let runtime = Runtime::builder().hook_all_fibers().build()?;
    /// runtime.spawn_fiber(|| std::thread::sleep(Duration::from_millis(1))).join()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    fn hook_all_fibers(self) -> Self;
}

impl BuilderExt for Builder {
    fn hook_all_fibers(self) -> Self {
        if check::are_in_effect() { self.interpose_in_fibers() } else { self }
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Builder {}
}
