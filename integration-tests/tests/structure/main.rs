//! Scopes, coroutines, timer callbacks, `test::run`, and looking into a runtime.

mod callbacks;
mod coroutine;
mod inspection;
mod join_set;
mod propagation;
mod scope;
mod test_run;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Counts how many of its guards have been dropped.
#[derive(Clone, Default)]
struct Drops(Arc<AtomicUsize>);

struct Guard(Drops);

impl Drops {
    fn guard(&self) -> Guard {
        Guard(self.clone())
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, SeqCst);
    }
}

/// The message that `body` panics with.
#[track_caller]
fn panic_message<T>(body: impl FnOnce() -> T) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(body)).err().expect("it did not panic");
    let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal.or(payload.downcast_ref::<String>().cloned()).expect("the panic has no message")
}
