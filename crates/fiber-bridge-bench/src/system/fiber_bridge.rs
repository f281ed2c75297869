//! The three ways to use fiber-bridge.

use std::time::Duration;

use fiber_bridge::{BlockingGet, JoinError, JoinHandle, Promise, Runtime, fiber, task, time};

use super::tokio::Tokio;
use super::traits::{Async, Blocking, Value};
use crate::setup::{Setup, System};

fn runtime(setup: Setup) -> &'static Runtime {
    let mut builder = Runtime::builder().workers(setup.workers);
    if let Some(bytes) = setup.stack_size {
        builder = builder.stack_size(bytes);
    }
    builder = match setup.system {
        // SAFETY: no workload's job uses a thread-local, or holds an OS lock across a wait.
        System::SharedLocals => unsafe { builder.share_thread_locals() },
        System::KernelThreads => builder.kernel_threads(),
        System::Prewarmed => builder.prewarm(setup.size + 2 * setup.workers),
        _ => builder,
    };
    Box::leak(Box::new(builder.build().unwrap()))
}

#[derive(Debug)]
pub struct Fibers;

impl Blocking for Fibers {
    type Handle<T: Value> = JoinHandle<T>;

    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T {
        runtime(setup).spawn_fiber(main).join().unwrap()
    }

    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> JoinHandle<T> {
        fiber::spawn(job)
    }

    fn join<T: Value>(handle: JoinHandle<T>) -> T {
        handle.join().unwrap()
    }

    #[inline(always)]
    fn yield_now() {
        fiber::yield_now();
    }

    fn sleep(duration: Duration) {
        fiber::sleep(duration);
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value) {
        let (promise, future) = Promise::pair();
        (|value| promise.set_value(value), || future.blocking_get().unwrap())
    }
}

#[derive(Debug)]
pub struct Tasks;

impl Async for Tasks {
    type Handle<T: Value> = JoinHandle<T>;
    type JoinError = JoinError;

    fn start<T: Value>(setup: Setup, main: impl Future<Output = T> + Value) -> T {
        runtime(setup).spawn(main).join().unwrap()
    }

    fn spawn<T: Value>(task: impl Future<Output = T> + Value) -> JoinHandle<T> {
        task::spawn(task)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        task::yield_now()
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        time::sleep(duration)
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl Future<Output = u64> + Value) {
        let (promise, future) = Promise::pair();
        (|value| promise.set_value(value), async { future.await.unwrap() })
    }
}

/// Fibers that tasks of one tokio thread await, and that wait for tokio's timers and channels.
#[derive(Debug)]
pub struct RunOnTokio;

impl Blocking for RunOnTokio {
    type Handle<T: Value> = tokio::task::JoinHandle<T>;

    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T {
        runtime(setup).set_default();
        Tokio::runtime(Setup { workers: 1, ..setup }).block_on(fiber::run(main))
    }

    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> Self::Handle<T> {
        tokio::spawn(fiber::run(job))
    }

    fn join<T: Value>(handle: Self::Handle<T>) -> T {
        fiber::block_on(handle).unwrap()
    }

    #[inline(always)]
    fn yield_now() {
        fiber::yield_now();
    }

    fn sleep(duration: Duration) {
        fiber::block_on(Tokio::sleep(duration));
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value) {
        let (set, value) = Tokio::promise();
        (set, || fiber::block_on(value))
    }
}
