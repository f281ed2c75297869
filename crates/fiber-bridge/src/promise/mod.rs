//! A value that one side sets, from any thread, and the other waits for in any way.

#![forbid(unsafe_code)]

mod blocking_get;
mod pair;

pub use blocking_get::BlockingGet;
pub use pair::{BrokenPromise, Future, Promise};
