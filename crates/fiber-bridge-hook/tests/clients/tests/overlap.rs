//! Shows that calls overlap without timing them: none is answered until all have been made.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

use fiber_bridge::{JoinHandle, Runtime};
use integration_tests::{eventually, with_deadline};

pub const CALLS: usize = 200;
const MOST_THREADS: usize = 64;

pub fn one_worker() -> Runtime {
    Runtime::builder().workers(1).build().unwrap()
}

pub fn hooked<T>(body: impl FnOnce() -> T) -> T {
    fiber_bridge_hook::enable(body)
}

/// Runs a test with a deadline, and alone, so that all stay within 1,024 descriptors.
pub fn alone<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    with_deadline(test)
}

/// Makes [`CALLS`] calls on one worker, each of which must return its index. `release` runs
/// meanwhile. A call that held a thread while it waited would take one each. So the calls name no
/// host: a look-up does hold a thread.
pub fn overlap(call: impl Fn(usize) -> usize + Clone + Send + 'static, release: impl FnOnce()) {
    let runtime = one_worker();
    let start = |index| -> JoinHandle<usize> {
        let call = call.clone();
        runtime.spawn_fiber(move || hooked(|| call(index)))
    };
    let calls: Vec<_> = (0..CALLS).map(start).collect();
    release();
    let answers: Vec<_> = calls.into_iter().map(|call| call.join().unwrap()).collect();
    assert_eq!(answers, Vec::from_iter(0..CALLS));
    // Each thread that has played the worker stays for a while.
    let threads = runtime.handle().metrics().spare_threads;
    assert!(threads < MOST_THREADS, "{threads} threads");
}

/// Counts calls as they begin, so that what they wait for can be held back until all have.
#[derive(Clone, Default)]
pub struct Arrivals(Arc<AtomicUsize>);

impl Arrivals {
    pub fn note(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    pub fn until_all(&self) {
        eventually("every call has begun", || self.0.load(SeqCst) >= CALLS);
    }
}

/// Cancels `calls` once `is_blocked` has returned, and gives what it returns.
pub fn cancelled<T: Send + 'static>(
    calls: impl FnOnce() -> T + Send + 'static,
    is_blocked: impl FnOnce(),
) -> T {
    let runtime = one_worker();
    let fiber = runtime.spawn_fiber(|| hooked(calls));
    is_blocked();
    fiber.cancel();
    fiber.join().unwrap()
}
