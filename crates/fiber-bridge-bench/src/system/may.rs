//! may. It shares the `generator` crate with fiber-bridge, so the two never start in one process.

use std::time::Duration;

use may::coroutine::{self, JoinHandle};
use may::sync::mpsc;

use super::traits::{Blocking, Value};
use crate::setup::Setup;

#[derive(Debug)]
pub struct May;

impl May {
    /// Each of may's stacks takes two of the 65,530 mappings that Linux allows by default.
    pub const MOST_JOBS: usize = 25_000;
}

impl Blocking for May {
    type Handle<T: Value> = JoinHandle<T>;

    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T {
        may::config().set_workers(setup.workers);
        if let Some(bytes) = setup.stack_size {
            may::config().set_stack_size(bytes / size_of::<usize>());
        }
        May::join(May::spawn(main))
    }

    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> JoinHandle<T> {
        // SAFETY: no workload uses a thread-local across a wait, or outgrows its stack.
        unsafe { coroutine::spawn(job) }
    }

    fn join<T: Value>(handle: JoinHandle<T>) -> T {
        handle.join().unwrap()
    }

    #[inline(always)]
    fn yield_now() {
        coroutine::yield_now();
    }

    fn sleep(duration: Duration) {
        coroutine::sleep(duration);
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value) {
        let (sender, receiver) = mpsc::channel();
        (move |value| sender.send(value).unwrap(), move || receiver.recv().unwrap())
    }
}
