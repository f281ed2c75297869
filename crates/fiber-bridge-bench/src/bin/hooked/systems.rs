//! The two systems that run code for threads on fibers.

use std::thread;
use std::time::Duration;

use fiber_bridge::JoinHandle;
use fiber_bridge_bench::setup::Setup;
use fiber_bridge_bench::system::{Blocking, Fibers, Threads, Value};
use fiber_bridge_hook::{enable, virtual_threads};

/// Fibers, each of which runs its job under `enable`.
pub struct Hooked;

impl Blocking for Hooked {
    type Handle<T: Value> = JoinHandle<T>;

    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T {
        Fibers::start(setup, || enable(main))
    }

    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> JoinHandle<T> {
        Fibers::spawn(|| enable(job))
    }

    fn join<T: Value>(handle: JoinHandle<T>) -> T {
        Fibers::join(handle)
    }

    fn yield_now() {
        Threads::yield_now();
    }

    fn sleep(duration: Duration) {
        Threads::sleep(duration);
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value) {
        Threads::promise()
    }
}

/// std's threads under `virtual_threads::enable`. The default runtime has a worker for each of the
/// cores that the threads are kept on.
pub struct VirtualThreads;

impl Blocking for VirtualThreads {
    type Handle<T: Value> = thread::JoinHandle<T>;

    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T {
        Threads::start(setup, || virtual_threads::enable(main))
    }

    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> Self::Handle<T> {
        Threads::spawn(job)
    }

    fn join<T: Value>(handle: Self::Handle<T>) -> T {
        Threads::join(handle)
    }

    fn yield_now() {
        Threads::yield_now();
    }

    fn sleep(duration: Duration) {
        Threads::sleep(duration);
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value) {
        Threads::promise()
    }
}
