//! Shows that calls overlap without timing them: none is answered until all have been made.

use std::sync::{Mutex, PoisonError};

use fiber_bridge::{JoinHandle, Runtime};
use integration_tests::with_deadline;

pub const CALLS: usize = 200;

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
/// meanwhile.
pub fn overlap(call: impl Fn(usize) -> usize + Clone + Send + 'static, release: impl FnOnce()) {
    overlap_unhooked(move |index| hooked(|| call(index)), release);
}

pub fn overlap_unhooked(
    call: impl Fn(usize) -> usize + Clone + Send + 'static,
    release: impl FnOnce(),
) {
    let runtime = one_worker();
    let start = |index| -> JoinHandle<usize> {
        let call = call.clone();
        runtime.spawn_fiber(move || call(index))
    };
    let calls: Vec<_> = (0..CALLS).map(start).collect();
    release();
    let answers: Vec<_> = calls.into_iter().map(|call| call.join().unwrap()).collect();
    assert_eq!(answers, Vec::from_iter(0..CALLS));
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
