//! Code that was written for threads, and knows nothing of fibers.
//!
//! Each row has one function, which is generic over the way in which a thread is started. This
//! program gives it real threads. `bin/hooked` gives it hooked fibers or virtual threads.

pub mod bridge;
pub mod channel;
pub mod http;
pub mod parked;
pub mod passthrough;
pub mod redis;
