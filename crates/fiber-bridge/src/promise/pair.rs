//! `Promise` and `Future` are the safe handles to the two ends of a slot.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use futures::future::FusedFuture;

use super::slot::{self, Reader, Writer};
use crate::context::{self, WaitReason, budget};

/// The end that sets the value. Dropping it gives the reader [`BrokenPromise`].
///
/// ```
/// use fiber_bridge::{BlockingGet, Promise};
///
/// let (promise, future) = Promise::pair();
/// std::thread::spawn(move || promise.set_value(42));
/// assert_eq!(future.blocking_get(), Ok(42));
/// ```
///
/// It is set at most once:
///
/// ```compile_fail,E0382
/// let (promise, _future) = fiber_bridge::Promise::pair();
/// promise.set_value(1);
/// promise.set_value(2);
/// ```
///
/// It goes to another thread only if its value can:
///
/// ```compile_fail,E0277
/// let (promise, _future) = fiber_bridge::Promise::<std::rc::Rc<u8>>::pair();
/// std::thread::spawn(move || drop(promise));
/// ```
pub struct Promise<T>(Writer<T>);

impl<T> Promise<T> {
    /// Makes a promise, and the future of its value. [`Promise`] has an example.
    #[inline]
    pub fn pair() -> (Promise<T>, Future<T>) {
        let (writer, reader) = slot::pair();
        (Promise(writer), Future(Some(reader)))
    }

    /// Sets the value and wakes the reader. It never blocks, and runs none of the reader's code.
    ///
    /// If the promise [is abandoned](Self::is_abandoned), the value is dropped here.
    /// [`Promise`] has an example.
    #[inline]
    pub fn set_value(self, value: T) {
        self.0.write(value);
    }

    /// Whether the future has been dropped, so that nobody will get the value.
    ///
    /// ```
    /// let (promise, future) = fiber_bridge::Promise::<u64>::pair();
    /// assert!(!promise.is_abandoned());
    /// drop(future);
    /// assert!(promise.is_abandoned());
    /// ```
    pub fn is_abandoned(&self) -> bool {
        self.0.is_alone()
    }

    /// Waits until the promise [is abandoned](Self::is_abandoned).
    ///
    /// ```
    /// let (mut promise, future) = fiber_bridge::Promise::<u64>::pair();
    /// std::thread::spawn(move || drop(future));
    /// promise.wait_abandoned();
    /// assert!(promise.is_abandoned());
    /// ```
    #[track_caller]
    pub fn wait_abandoned(&mut self) {
        context::block_on(self.wait_abandoned_async());
    }

    /// The future of [`wait_abandoned`](Self::wait_abandoned). Race it against the work that makes
    /// the value, to stop when nobody wants that any more.
    ///
    /// # Cancel safety
    ///
    /// Dropping it changes nothing.
    pub async fn wait_abandoned_async(&mut self) {
        poll_fn(|cx| budget::operate(cx, WaitReason::Promise, |waker| self.0.poll_alone(waker)))
            .await;
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("abandoned", &self.is_abandoned()).finish()
    }
}

/// The end that gives the value. [`BrokenPromise`] has an example.
///
/// It goes to another thread only if its value can:
///
/// ```compile_fail,E0277
/// let future = fiber_bridge::promise::ready(std::rc::Rc::new(0));
/// std::thread::spawn(move || drop(future));
/// ```
///
/// # Panics
///
/// If it is polled again after it has given its outcome.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Future<T>(Option<Reader<T>>);

impl<T> Future<T> {
    /// Whether the promise has been set or dropped, so that there is nothing to wait for.
    ///
    /// ```
    /// let (promise, future) = fiber_bridge::Promise::pair();
    /// assert!(!future.is_ready());
    /// promise.set_value(7);
    /// assert!(future.is_ready());
    /// ```
    pub fn is_ready(&self) -> bool {
        self.0.as_ref().is_none_or(Reader::is_alone)
    }
}

impl<T> std::future::Future for Future<T> {
    type Output = Result<T, BrokenPromise>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let reader = self.0.as_mut().expect("a promise's future has given its outcome already");
        let value =
            ready!(budget::operate(cx, WaitReason::Promise, |waker| reader.poll_read(waker)));
        self.0 = None;
        Poll::Ready(value.ok_or(BrokenPromise))
    }
}

impl<T> FusedFuture for Future<T> {
    fn is_terminated(&self) -> bool {
        self.0.is_none()
    }
}

impl<T> fmt::Debug for Future<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Future").field("ready", &self.is_ready()).finish()
    }
}

/// The promise was dropped without a value.
///
/// ```
/// use fiber_bridge::{BlockingGet, BrokenPromise, Promise, promise::Future};
///
/// let (promise, future): (_, Future<u64>) = Promise::pair();
/// drop(promise);
/// assert_eq!(future.blocking_get(), Err(BrokenPromise));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokenPromise;

impl fmt::Display for BrokenPromise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the promise was dropped without a value")
    }
}

impl std::error::Error for BrokenPromise {}

impl From<BrokenPromise> for io::Error {
    fn from(error: BrokenPromise) -> io::Error {
        io::Error::new(io::ErrorKind::BrokenPipe, error)
    }
}
