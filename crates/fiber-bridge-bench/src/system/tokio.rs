//! tokio, with its faster single-threaded scheduler where there is one worker.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinHandle};

use super::traits::{Async, Value};
use crate::setup::Setup;

#[derive(Debug)]
pub struct Tokio;

impl Tokio {
    pub(super) fn runtime(setup: Setup) -> &'static Runtime {
        let mut builder = match setup.workers {
            1 => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        Box::leak(Box::new(builder.worker_threads(setup.workers).enable_all().build().unwrap()))
    }
}

impl Async for Tokio {
    type Handle<T: Value> = JoinHandle<T>;
    type JoinError = JoinError;

    fn start<T: Value>(setup: Setup, main: impl Future<Output = T> + Value) -> T {
        // As a task, `main` spawns and wakes by a worker's own queue. In `block_on` it would not.
        let runtime = Tokio::runtime(setup);
        runtime.block_on(runtime.spawn(main)).unwrap()
    }

    fn spawn<T: Value>(task: impl Future<Output = T> + Value) -> JoinHandle<T> {
        tokio::spawn(task)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl Future<Output = u64> + Value) {
        let (sender, receiver) = oneshot::channel();
        (|value| sender.send(value).unwrap(), async { receiver.await.unwrap() })
    }
}
