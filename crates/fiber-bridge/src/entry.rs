//! What the `main` and `test` attributes call.

#![forbid(unsafe_code)]

use std::process::{ExitCode, Termination};

use crate::fiber;
use crate::runtime::Builder;
use crate::test::{DEFAULT_DEADLINE, run_with};

/// What a process's first thread usually gets.
const MAIN_STACK: usize = 8 << 20;

#[track_caller]
pub fn main<T: Send + 'static>(settings: Builder, body: impl FnOnce() -> T + Send + 'static) -> T {
    let stack_size = settings.chosen_stack_size().unwrap_or(0).max(MAIN_STACK);
    let runtime = settings.build().expect("the runtime could not be started");
    runtime.set_default();
    let builder = fiber::Builder::new().name("main").stack_size(stack_size);
    let fiber = builder.spawn_on(runtime.handle(), body).expect("the runtime has taken this size");
    let result = runtime.block_on(fiber);
    drop(runtime);
    result.unwrap_or_else(|error| error.resume())
}

#[track_caller]
pub fn test<T: Send + 'static>(settings: Builder, body: impl FnOnce() -> T + Send + 'static) -> T {
    run_with(settings, DEFAULT_DEADLINE, body)
}

pub fn reporting<T: Termination>(body: impl FnOnce() -> T) -> impl FnOnce() -> ExitCode {
    || body().report()
}
