//! What can be found out about a runtime from outside.
//!
//! `listing` finds its jobs, and `dump` adds their backtraces. `metrics` reads its counters, of which
//! `queue_time` supplies one. `stall` reports jobs that hold their threads, and `gdb` tells the
//! debugger's script where things lie.
//!
//! None of them waits for a worker, so they answer when all are stuck. And the scheduler never
//! reads what is recorded for them, so they cannot change what runs.

mod dump;
mod gdb;
mod listing;
mod metrics;
mod queue_time;
mod stall;

pub use dump::{Dump, Group, StackFrame};
pub(crate) use listing::jobs;
pub use metrics::{Metrics, WorkerMetrics};
pub(crate) use queue_time::QueueTimer;
pub use stall::Stall;
pub(crate) use stall::{OnStall, Reporter};
