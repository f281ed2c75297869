//! The systems that are compared. Each implements one of the two `traits`, over which the
//! workloads are written.

mod fiber_bridge;
mod may;
mod threads;
mod tokio;
mod traits;

pub use self::fiber_bridge::{Fibers, RunOnTokio, Tasks};
pub use self::may::May;
pub use self::threads::Threads;
pub use self::tokio::Tokio;
pub use self::traits::{Async, Blocking, Value};
