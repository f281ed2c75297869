//! A `Once` is a `OnceLock` of nothing that a panic poisons.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;

use futures::future::select;
use scopeguard::ScopeGuard;

use super::OnceLock;
use super::notify::Notify;
use crate::context::{self, block_on};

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
pub struct Once {
    /// `None` if it was created completed, since a constant cannot fill a cell.
    done: Option<OnceLock<()>>,
    /// The state until the cell is full. Only its one initialiser writes it, and a poisoning
    /// notifies the listeners.
    progress: Notify<OnceState>,
}

impl Once {
    /// Creates one that has not run. [`Once`] has an example.
    pub const fn new() -> Self {
        Self { done: Some(OnceLock::new()), progress: Notify::new(OnceState::New) }
    }

    /// Creates one that counts as having run, so it calls no closure and nobody waits for it.
    ///
    /// ```
    /// use fiber_bridge::sync::Once;
    ///
    /// static SETUP: Once = Once::new_completed();
    ///
    /// SETUP.call_once(|| unreachable!());
    /// assert!(SETUP.is_completed());
    /// ```
    pub const fn new_completed() -> Self {
        Self { done: None, progress: Notify::new(OnceState::Done) }
    }

    /// Runs `f` unless a closure has run to its end, and waits for one that is running.
    /// [`Once`] has an example.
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
    ///
    /// ```
    /// use fiber_bridge::sync::{Once, OnceState};
    ///
    /// let setup = Once::new();
    /// assert!(std::panic::catch_unwind(|| setup.call_once(|| panic!("no disk"))).is_err());
    /// assert_eq!(setup.state(), OnceState::Poisoned);
    /// setup.call_once_force(|before| assert!(before.is_poisoned() && before.poisoned()));
    /// assert!(setup.state().done());
    /// ```
    #[track_caller]
    pub fn call_once_force(&self, f: impl FnOnce(&OnceState)) {
        let Some(done) = &self.done else { return };
        done.get_or_init(|| {
            let before = self.begin();
            self.poison_on_panic(|| f(&before));
            ScopeGuard::into_inner(before);
        });
    }

    /// The future of [`call_once_force`](Self::call_once_force).
    pub async fn call_once_force_async<F: Future<Output = ()>>(
        &self,
        f: impl FnOnce(&OnceState) -> F,
    ) {
        let Some(done) = &self.done else { return };
        let init = || async {
            let before = self.begin();
            let mut future = pin!(self.poison_on_panic(|| f(&before)));
            poll_fn(|cx| self.poison_on_panic(|| future.as_mut().poll(cx))).await;
            ScopeGuard::into_inner(before);
        };
        done.get_or_init_async(init).await;
    }

    /// Waits until somebody else's closure has run to its end.
    ///
    /// ```
    /// use fiber_bridge::{fiber, sync::Once};
    ///
    /// static SETUP: Once = Once::new();
    ///
    /// fiber::spawn(|| SETUP.call_once(|| ()));
    /// SETUP.wait();
    /// SETUP.wait_force();
    /// assert!(SETUP.is_completed());
    /// ```
    ///
    /// # Panics
    ///
    /// If a closure has panicked, or does so meanwhile.
    #[track_caller]
    pub fn wait(&self) {
        block_on(self.wait_async());
    }

    /// The future of [`wait`](Self::wait).
    pub async fn wait_async(&self) {
        let Some(done) = &self.done else { return };
        let poisoning = self.progress.listen_if(|state, _| !state.is_poisoned(), |_, _, _| ());
        if let Some(poisoning) = poisoning {
            select(pin!(done.wait_async()), poisoning).await;
        }
        assert!(self.is_completed(), "{POISONED}");
    }

    /// [`wait`](Self::wait) that goes on waiting after a panic.
    /// [`wait`](Self::wait) has an example.
    #[track_caller]
    pub fn wait_force(&self) {
        let Some(done) = &self.done else { return };
        done.wait();
    }

    /// The future of [`wait_force`](Self::wait_force).
    pub async fn wait_force_async(&self) {
        let Some(done) = &self.done else { return };
        done.wait_async().await;
    }

    /// Whether a closure has run to its end. [`Once`] has an example.
    pub fn is_completed(&self) -> bool {
        self.done.as_ref().is_none_or(|done| done.get().is_some())
    }

    /// How far it has got at this moment.
    /// [`call_once_force`](Self::call_once_force) has an example.
    pub fn state(&self) -> OnceState {
        if self.is_completed() { OnceState::Done } else { self.progress.with(|state, _| *state) }
    }

    /// Marks a closure as running. The guard holds the earlier state, and puts it back if the
    /// closure is given up.
    fn begin(&self) -> ScopeGuard<OnceState, impl FnOnce(OnceState)> {
        let before = self.progress.with(|state, _| std::mem::replace(state, OnceState::InProgress));
        scopeguard::guard(before, |before| self.end(before))
    }

    /// Records how a closure has failed. The first call counts.
    fn end(&self, after: OnceState) {
        self.progress.with(|state, mut listeners| {
            if *state == OnceState::InProgress {
                *state = after;
            }
            if state.is_poisoned() {
                listeners.notify_all();
            }
        });
    }

    fn poison_on_panic<R>(&self, part: impl FnOnce() -> R) -> R {
        let poison = scopeguard::guard((), |()| {
            if !context::is_cancelled() {
                self.end(OnceState::Poisoned);
            }
        });
        let result = part();
        ScopeGuard::into_inner(poison);
        result
    }
}

const POISONED: &str = "this Once is poisoned: an earlier closure has panicked";

impl Default for Once {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("state", &self.state()).finish()
    }
}

/// How far a [`Once`] has got. It has the methods of both std's type and parking_lot's.
/// [`Once::call_once_force`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnceState {
    /// No closure is running, or has ended.
    New,
    /// A closure has panicked.
    Poisoned,
    /// A closure is running.
    InProgress,
    /// A closure has run to its end.
    Done,
}

impl OnceState {
    /// Whether a closure has panicked. [`Once::call_once_force`] has an example.
    pub fn is_poisoned(&self) -> bool {
        *self == Self::Poisoned
    }

    /// parking_lot's name for [`is_poisoned`](Self::is_poisoned).
    /// [`Once::call_once_force`] has an example.
    pub fn poisoned(self) -> bool {
        self.is_poisoned()
    }

    /// Whether a closure has run to its end. [`Once::call_once_force`] has an example.
    pub fn done(self) -> bool {
        self == Self::Done
    }
}
