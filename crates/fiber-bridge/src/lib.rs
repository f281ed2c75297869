//! Stackful fibers, async tasks and threads on one scheduler.
//!
//! There is one way to wait, [`fiber::block_on`], and it works everywhere: it suspends a fiber or
//! an async task, and puts a plain thread to sleep. Every blocking call in this library is
//! `block_on` of a future, and that future has the same name with `_async`.
//!
//! Code that is right on threads is right on fibers: each has thread-locals of its own, and one that
//! blocks in a way that this library cannot see costs a kernel thread for as long as it does.
//!
//! ```
//! use fiber_bridge::{Promise, fiber, task};
//!
//! // A synchronous function that waits for another thread.
//! fn checksum(bytes: Vec<u8>) -> u32 {
//!     let (promise, future) = Promise::pair();
//!     std::thread::spawn(move || promise.set_value(bytes.into_iter().map(u32::from).sum()));
//!     fiber::block_on(future).unwrap()
//! }
//!
//! // An async task calls it. The task is suspended meanwhile, and its worker goes on.
//! let task = task::spawn(async { checksum(vec![1, 2, 3]) });
//! assert_eq!(task.join().unwrap(), 6);
//! ```

#![deny(missing_docs)]

// A module imports from its own group or an earlier one.
mod sys;

mod shim;
mod warn;

mod integrations;

mod carrier;

mod job;

mod context;

mod driver;
mod wait_list;

mod scheduler;

mod diagnostics;

pub mod runtime;

pub mod alloc;
#[doc(hidden)]
pub mod interpose;
pub mod io;
pub mod sync;
pub mod task;
pub mod time;

pub mod channel;
pub mod fiber;
pub mod fs;
pub mod net;
pub mod promise;
pub mod signal;
pub mod test;

#[cfg(feature = "macros")]
#[doc(hidden)]
#[path = "entry.rs"]
pub mod __entry;
#[cfg(feature = "hyper")]
pub mod hyper;
pub mod process;

pub use context::{CancelOnDrop, JoinError, JoinHandle};
pub use fiber::FiberLocal;
pub use promise::{BlockingGet, BrokenPromise, Promise};
pub use runtime::{Handle, Propagate, Runtime, ShutdownReport};
pub use task::JoinSet;

/// Runs a plain or an async function in a fiber, on a new runtime.
///
/// ```
/// use fiber_bridge::task;
///
/// #[fiber_bridge::main(workers = 2)]
/// async fn main() -> Result<(), Box<dyn std::error::Error>> {
///     assert_eq!(task::spawn(async { 6 * 7 }).await?, 42);
///     Ok(())
/// }
/// ```
///
/// Each `name = value`, or bare `name`, calls that method of [`runtime::Builder`]. The fiber has at
/// least 8 MiB of stack, as a first thread does. When it returns, the [`Runtime`] is dropped, which
/// cancels the jobs that are left.
///
/// The function takes no arguments. If it is named `main`, its runtime is also the
/// [default one](Runtime::set_default). Otherwise its result must be `Send`.
///
/// ```compile_fail
/// #[fiber_bridge::main]
/// fn serve(port: u16) {}
/// ```
#[cfg(feature = "macros")]
pub use fiber_bridge_macros::main;

/// Makes a test of a plain or an async function, which runs as under [`test::run`].
///
/// It takes the same settings as [`main`].
///
/// ```test_harness
/// use std::time::Duration;
///
/// #[fiber_bridge::test(start_paused = true)]
/// fn an_hour_takes_no_time() {
///     fiber_bridge::fiber::sleep(Duration::from_secs(3600));
/// }
/// ```
///
/// `use fiber_bridge::test` imports this with the module. A bare `#[test]` on a plain function is
/// still std's then.
#[cfg(feature = "macros")]
pub use fiber_bridge_macros::test;
