//! What the `main` and `test` attributes call.

#![forbid(unsafe_code)]

use std::process::{ExitCode, Termination};

use crate::fiber;
use crate::runtime::{Builder, Runtime};
use crate::test::{DEFAULT_DEADLINE, run_with};

/// What a process's first thread usually gets.
const MAIN_STACK: usize = 8 << 20;

/// Runs the program's `main`, whose runtime also serves the threads that have none.
#[track_caller]
pub fn main<T: Send + 'static>(settings: Builder, body: impl FnOnce() -> T + Send + 'static) -> T {
    run(settings, Runtime::set_default, body)
}

/// Runs any other function. Were its runtime the default, its end would cancel the jobs of strangers.
#[track_caller]
pub fn other<T: Send + 'static>(settings: Builder, body: impl FnOnce() -> T + Send + 'static) -> T {
    run(settings, |_| {}, body)
}

#[track_caller]
fn run<T: Send + 'static>(
    settings: Builder,
    prepare: fn(&Runtime),
    body: impl FnOnce() -> T + Send + 'static,
) -> T {
    let stack_size = settings.chosen_stack_size().unwrap_or(0).max(MAIN_STACK);
    let runtime = settings.build().expect("the runtime could not be started");
    prepare(&runtime);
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
