//! The two ends of a promise.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use futures::channel::oneshot;

use crate::wait::{self, WaitReason, budget};

/// The end that sets the value. Dropping it gives the reader [`BrokenPromise`].
///
/// ```
/// use fiber_bridge::{BlockingGet, Promise};
///
/// let (promise, future) = Promise::pair();
/// std::thread::spawn(move || promise.set_value(42));
/// assert_eq!(future.blocking_get(), Ok(42));
/// ```
#[derive(Debug)]
pub struct Promise<T>(oneshot::Sender<T>);

impl<T> Promise<T> {
    /// Makes a promise, and the future of its value.
    pub fn pair() -> (Promise<T>, Future<T>) {
        let (sender, receiver) = oneshot::channel();
        (Promise(sender), Future(receiver))
    }

    /// Sets the value and wakes the reader. It never blocks, and runs none of the reader's code.
    pub fn set_value(self, value: T) {
        let _unwanted = self.0.send(value);
    }
}

/// The end that gives the value.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Future<T>(oneshot::Receiver<T>);

impl<T> std::future::Future for Future<T> {
    type Output = Result<T, BrokenPromise>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(budget::spend(cx));
        wait::note(WaitReason::Promise);
        Pin::new(&mut self.0).poll(cx).map_err(|_| BrokenPromise)
    }
}

/// The promise was dropped without a value.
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
