//! The four kinds of caller that share a primitive.

use std::thread;
use std::time::Duration;

use fiber_bridge::{Runtime, fiber};
use integration_tests::with_deadline;

/// For a wait that is meant to time out.
pub const MOMENT: Duration = Duration::from_millis(2);

/// Runs `test` in a fiber on the only worker, so that it decides when other fibers run.
pub fn on_one_worker(test: impl FnOnce() + Send + 'static) {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).build().unwrap();
        runtime.spawn_fiber(test).join().unwrap();
    });
}

/// Under [`on_one_worker`], lets the other fibers run until they wait.
pub fn let_others_run() {
    (0..16).for_each(|_| fiber::yield_now());
}

/// Starts callers of every kind, and collects what they return.
pub struct Callers<T> {
    ours: Runtime,
    tokio: tokio::runtime::Runtime,
    running: Vec<Box<dyn FnOnce() -> T>>,
}

impl<T: Send + 'static> Callers<T> {
    pub const KINDS: usize = 4;

    pub fn new() -> Self {
        let mut tokio = tokio::runtime::Builder::new_multi_thread();
        Self {
            ours: Runtime::builder().workers(2).build().unwrap(),
            tokio: tokio.worker_threads(2).build().unwrap(),
            running: Vec::new(),
        }
    }

    /// Runs `blocking` in a fiber and on a thread, and `future` as a task of ours and of tokio's.
    pub fn start<S: Clone + Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        shared: &S,
        blocking: fn(S) -> T,
        future: fn(S) -> F,
    ) {
        let [a, b, c, d] = std::array::from_fn(|_| shared.clone());
        let fiber = self.ours.spawn_fiber(move || blocking(a));
        let thread = thread::spawn(move || blocking(b));
        let task = self.ours.spawn(future(c));
        let foreign = self.tokio.spawn(future(d));
        self.running.push(Box::new(|| fiber.join().unwrap()));
        self.running.push(Box::new(|| thread.join().unwrap()));
        self.running.push(Box::new(|| task.join().unwrap()));
        self.running.push(Box::new(|| fiber::block_on(foreign).unwrap()));
    }

    pub fn join(mut self) -> Vec<T> {
        self.running.drain(..).map(|join| join()).collect()
    }
}
