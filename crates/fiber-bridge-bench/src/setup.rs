//! What a sample runs on: one of the systems, with a number of workers and a size.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// What one sample runs with.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub system: System,
    pub workers: usize,
    pub size: usize,
    pub stack_size: Option<usize>,
}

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
    /// Threads that `fiber-bridge-hook` turns into fibers
    VirtualThreads,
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
    /// Only what no tuning can take away from `fibers`, with no runtime around it
    Floor,
    /// The same for `shared-locals`
    SharedFloor,
}

impl System {
    /// Whether this is somebody else's runtime, to which a target can refer.
    pub fn is_peer(self) -> bool {
        use System::{AsyncChannel, Crossbeam, Go, May, Threads, Tokio};
        matches!(self, Tokio | AsyncChannel | May | Threads | Crossbeam | Go)
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no system is hidden").get_name())
    }
}
