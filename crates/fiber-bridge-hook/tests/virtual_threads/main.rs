//! Rust code on virtual threads. The tests of `fiber-bridge-preload` have pthread's own contract.

mod executors;
mod runtimes;
mod standard;

use fiber_bridge_hook::virtual_threads;
use integration_tests::probe::on_kernel_threads;
use integration_tests::{process, with_deadline};

/// Whether threads are virtual inside `enable` here.
fn are_virtual() -> bool {
    fiber_bridge_hook::check().is_ok() && !on_kernel_threads()
}

fn enabled<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    with_deadline(|| virtual_threads::enable(body))
}

/// It is for a test that has a process of its own.
#[track_caller]
fn assert_few_kernel_threads() {
    let (threads, cores) = (process::threads(), std::thread::available_parallelism().unwrap());
    assert!(!are_virtual() || threads < 30 + cores.get(), "{threads} kernel threads");
}
