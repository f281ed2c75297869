//! The systems that are compared, behind one trait for blocking style and one for async code.
//!
//! Each method is the call that a user of that system would make, and nothing more.

mod fiber_bridge;
mod may;
mod threads;
mod tokio;

use std::fmt::{self, Debug};
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::fiber_bridge::{Fibers, RunOnTokio, Tasks};
pub use self::may::May;
pub use self::threads::Threads;
pub use self::tokio::Tokio;
use crate::tool::Tool;
use crate::workload::Setup;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// Fibers on our runtime
    Fibers,
    /// The same with `share_thread_locals`
    SharedLocals,
    /// The same with `kernel_threads`
    KernelThreads,
    /// The same with `prewarm`, on a runtime that has started already
    Prewarmed,
    /// Async tasks on our runtime
    Tasks,
    /// Fibers that single-threaded tokio awaits through `fiber::run`
    RunOnTokio,
    /// Fibers on our runtime, in a program that links `fiber-bridge-hook`
    Hooked,
    /// OS threads with our channel
    OursOnThreads,
    Tokio,
    /// tokio with the `async-channel` crate
    AsyncChannel,
    May,
    /// OS threads and std
    Threads,
    /// OS threads with the `crossbeam-channel` crate
    Crossbeam,
    Go,
    /// A bare `epoll` loop on one thread
    Epoll,
}

impl System {
    /// Whether this is somebody else's runtime, to which a target can refer.
    pub fn is_peer(self) -> bool {
        use System::{AsyncChannel, Crossbeam, Go, May, Threads, Tokio};
        matches!(self, Tokio | AsyncChannel | May | Threads | Crossbeam | Go)
    }

    pub(crate) fn tool(self) -> Option<Tool> {
        match self {
            System::Go => Some(Tool::Go),
            System::Hooked => Some(Tool::Hooked),
            _ => None,
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no system is hidden").get_name())
    }
}

/// What can be sent to another job.
pub trait Value: Send + 'static {}

impl<T: Send + 'static> Value for T {}

/// A system whose jobs are closures that block.
pub trait Blocking: 'static {
    type Handle<T: Value>;

    /// Starts the system, and runs `main` as its first job. The system is never shut down.
    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T;
    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> Self::Handle<T>;
    fn join<T: Value>(handle: Self::Handle<T>) -> T;
    fn yield_now();
    fn sleep(duration: Duration);
    /// A function that sets a value from any thread, and one that waits for it.
    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value);
}

/// A system whose jobs are futures.
pub trait Async: 'static {
    type Handle<T: Value>: Future<Output = Result<T, Self::JoinError>> + Value;
    type JoinError: Debug;

    /// Starts the system, and runs `main` as its first task. The system is never shut down.
    fn start<T: Value>(setup: Setup, main: impl Future<Output = T> + Value) -> T;
    fn spawn<T: Value>(task: impl Future<Output = T> + Value) -> Self::Handle<T>;
    fn yield_now() -> impl Future<Output = ()> + Send;
    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send;
    /// A function that sets a value from any thread, and the future of that value.
    fn promise() -> (impl FnOnce(u64) + Value, impl Future<Output = u64> + Value);
}
