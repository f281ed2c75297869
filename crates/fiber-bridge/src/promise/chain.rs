//! These functions make one promised value out of another.

use futures::FutureExt;

use super::{BrokenPromise, Future, Promise};
use crate::{fiber, task};

/// A future that has its value already.
///
/// ```
/// use fiber_bridge::{BlockingGet, promise};
///
/// assert_eq!(promise::ready(7).blocking_get(), Ok(7));
/// ```
pub fn ready<T>(value: T) -> Future<T> {
    let (promise, future) = Promise::pair();
    promise.set_value(value);
    future
}

/// The future of [`Future::shared`], which has an example. Every clone gives a clone of the outcome.
pub type Shared<T> = futures::future::Shared<Future<T>>;

impl<T> Future<T> {
    /// Runs `continuation` on the outcome in a new fiber, where it may block, and promises what it
    /// returns.
    ///
    /// It never runs inside [`Promise::set_value`], nor inside this call. It runs even if the
    /// returned future is dropped, and holds no stack before then. If it panics, or its runtime
    /// shuts down first, the returned future gives [`BrokenPromise`].
    ///
    /// ```
    /// use fiber_bridge::{BlockingGet, Promise};
    ///
    /// let (promise, name) = Promise::pair();
    /// let greeting = name.then_fiber(|name| format!("hello, {}", name.unwrap_or("stranger")));
    /// promise.set_value("Ada");
    /// assert_eq!(greeting.blocking_get().unwrap(), "hello, Ada");
    /// ```
    #[track_caller]
    pub fn then_fiber<U, F>(self, continuation: F) -> Future<U>
    where
        T: Send + 'static,
        U: Send + 'static,
        F: FnOnce(Result<T, BrokenPromise>) -> U + Send + 'static,
    {
        let (promise, future) = Promise::pair();
        task::spawn(async move {
            let outcome = self.await;
            fiber::spawn(move || promise.set_value(continuation(outcome)));
        });
        future
    }

    /// Turns this into a future that can be cloned, so that many can wait for one value.
    ///
    /// ```
    /// use fiber_bridge::{BlockingGet, Promise, fiber};
    ///
    /// let (promise, config) = Promise::pair();
    /// let config = config.shared();
    /// let reader = fiber::spawn({
    ///     let config = config.clone();
    ///     move || config.blocking_get()
    /// });
    /// promise.set_value("verbose");
    /// assert_eq!(reader.join().unwrap(), config.blocking_get());
    /// ```
    ///
    /// The value has to be `Clone`:
    ///
    /// ```compile_fail,E0277
    /// struct Unique;
    /// fiber_bridge::promise::ready(Unique).shared();
    /// ```
    pub fn shared(self) -> Shared<T>
    where
        T: Clone,
    {
        FutureExt::shared(self)
    }
}
