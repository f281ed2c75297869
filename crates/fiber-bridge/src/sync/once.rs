//! Code that runs once, and may wait.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, mem};

use super::OnceLock;
use crate::context;

/// Runs one closure to its end, and makes other callers wait for that without blocking their worker.
///
/// As with std's, a closure that panics poisons it. One that is cancelled or dropped does not: the
/// next caller's runs. A closure that calls its own `Once` panics.
///
/// ```
/// use fiber_bridge::sync::Once;
///
/// static SETUP: Once = Once::new();
///
/// let mut runs = 0;
/// SETUP.call_once(|| runs += 1);
/// SETUP.call_once(|| runs += 1);
/// assert_eq!((runs, SETUP.is_completed()), (1, true));
/// ```
#[derive(Default)]
pub struct Once {
    done: OnceLock<()>,
    /// Only the cell's one initialiser writes it, or acts on it.
    poisoned: AtomicBool,
}

impl Once {
    /// Creates one that has not run.
    pub const fn new() -> Self {
        Self { done: OnceLock::new(), poisoned: AtomicBool::new(false) }
    }

    /// Runs `f` unless a closure has run to its end, and waits for one that is running.
    ///
    /// # Panics
    ///
    /// If an earlier closure has panicked.
    #[track_caller]
    pub fn call_once(&self, f: impl FnOnce()) {
        self.call_once_force(|state| {
            assert!(!state.is_poisoned(), "{POISONED}");
            f();
        });
    }

    /// The future of [`call_once`](Self::call_once).
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the future that `f` made, and lets the next caller try.
    pub async fn call_once_async<F: Future<Output = ()>>(&self, f: impl FnOnce() -> F) {
        let checked = |state: &OnceState| {
            assert!(!state.is_poisoned(), "{POISONED}");
            f()
        };
        self.call_once_force_async(checked).await;
    }

    /// [`call_once`](Self::call_once) that also runs after a panic, and tells `f` whether it does.
    #[track_caller]
    pub fn call_once_force(&self, f: impl FnOnce(&OnceState)) {
        self.done.get_or_init(|| self.poison_on_panic(|| f(&self.state())));
    }

    /// The future of [`call_once_force`](Self::call_once_force).
    pub async fn call_once_force_async<F: Future<Output = ()>>(
        &self,
        f: impl FnOnce(&OnceState) -> F,
    ) {
        let init = || async {
            let mut future = pin!(self.poison_on_panic(|| f(&self.state())));
            poll_fn(|cx| self.poison_on_panic(|| future.as_mut().poll(cx))).await;
        };
        self.done.get_or_init_async(init).await;
    }

    /// Whether a closure has run to its end.
    pub fn is_completed(&self) -> bool {
        self.done.get().is_some()
    }

    fn state(&self) -> OnceState {
        OnceState { poisoned: self.poisoned.load(Relaxed) }
    }

    fn poison_on_panic<R>(&self, part: impl FnOnce() -> R) -> R {
        struct Poison<'a>(&'a AtomicBool);

        impl Drop for Poison<'_> {
            fn drop(&mut self) {
                self.0.fetch_or(!context::is_cancelled(), Relaxed);
            }
        }

        let poison = Poison(&self.poisoned);
        let result = part();
        mem::forget(poison);
        result
    }
}

const POISONED: &str = "this Once is poisoned: an earlier closure has panicked";

// Poisoning is how a caller learns of a panic.
impl std::panic::RefUnwindSafe for Once {}
impl std::panic::UnwindSafe for Once {}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("completed", &self.is_completed()).finish()
    }
}

/// What [`Once::call_once_force`] tells its closure.
#[derive(Clone, Copy, Debug)]
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier closure has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}
