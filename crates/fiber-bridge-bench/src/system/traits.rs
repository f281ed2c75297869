//! One trait for systems in blocking style, and one for async code.
//!
//! Each method is the call that a user of that system would make, and nothing more.

use std::fmt::Debug;
use std::time::Duration;

use crate::setup::Setup;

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
