//! Giving a fiber-local a value for the length of a call or a future.
//!
//! The value stays with the caller, who lends it to whatever is running: a job, or the thread of
//! another executor. A future lends it for each poll, so its neighbours on that thread never see it.

#![forbid(unsafe_code)]

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use super::local::LocalKey;

impl<T> LocalKey<T> {
    /// Calls `body` with `value` in place of this job's own, which is back afterwards.
    ///
    /// It works in a task of another executor too. If the key is declared with `inherit`, jobs that
    /// `body` starts get a clone.
    ///
    /// ```
    /// use fiber_bridge::{fiber, fiber_local};
    ///
    /// fiber_local! {
    ///     inherit static USER: &'static str = "nobody";
    /// }
    ///
    /// let child = USER.scope("ada", || fiber::spawn(|| USER.with(|user| *user)));
    /// assert_eq!(child.join().unwrap(), "ada");
    /// USER.with(|user| assert_eq!(*user, "nobody"));
    /// ```
    pub fn scope<R>(&'static self, value: T, body: impl FnOnce() -> R) -> R {
        self.lend(&value, body)
    }

    /// [`scope`](Self::scope) for a future, on any executor. The future has the value whenever it is
    /// polled, and when it is dropped.
    ///
    /// ```
    /// use std::cell::Cell;
    /// use fiber_bridge::{fiber, fiber_local};
    ///
    /// fiber_local! {
    ///     inherit static REQUEST_ID: Cell<u64> = Cell::new(0);
    /// }
    ///
    /// let handler = REQUEST_ID.scope_async(Cell::new(7), async { fiber::run(|| REQUEST_ID.get()).await });
    /// assert_eq!(futures::executor::block_on(handler), 7);
    /// ```
    pub fn scope_async<F: IntoFuture>(
        &'static self,
        value: T,
        future: F,
    ) -> LocalScope<T, F::IntoFuture> {
        LocalScope { key: self, value, future: Some(future.into_future()) }
    }
}

/// The future of [`LocalKey::scope_async`].
#[pin_project(PinnedDrop)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct LocalScope<T: 'static, F> {
    key: &'static LocalKey<T>,
    value: T,
    #[pin]
    future: Option<F>,
}

impl<T, F: Future> Future for LocalScope<T, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let future = this.future.as_pin_mut().expect("only the drop takes it");
        this.key.lend(this.value, || future.poll(cx))
    }
}

#[pinned_drop]
impl<T: 'static, F> PinnedDrop for LocalScope<T, F> {
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.key.lend(this.value, || this.future.set(None));
    }
}

impl<T, F> fmt::Debug for LocalScope<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalScope").finish_non_exhaustive()
    }
}
