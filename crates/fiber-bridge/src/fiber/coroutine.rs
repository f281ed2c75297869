//! A coroutine is a closure that is resumed by hand.
//!
//! A coroutine is a hosted job of its own, and not a part of the job that resumes it: it may yield
//! in the middle of a timeout or a fiber-local's borrow, and be resumed by another.

#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::task::Poll;
use std::{fmt, io};

use crate::carrier::{Carriers, Spec};
use crate::context::{self, Hosted};
use crate::job::{JobId, JoinError};
use crate::shim::Mutex;
use crate::task;

/// How often a coroutine that is being dropped may suspend itself again before it is given up.
const MOST_DROP_RESUMES: usize = 64;

/// A closure with a stack of its own, which takes an `I` each time it is resumed, and yields `Y`s
/// until it returns an `R`. It needs no runtime.
///
/// ```
/// use fiber_bridge::fiber::{Coroutine, Resumed};
///
/// let mut totals = Coroutine::new(|yielder, mut total: u32| {
///     while total < 10 {
///         total += yielder.suspend(total);
///     }
///     "full"
/// });
/// assert_eq!(totals.resume(3), Resumed::Yielded(3));
/// assert_eq!(totals.resume(4), Resumed::Yielded(7));
/// assert_eq!(totals.resume(5), Resumed::Returned("full"));
/// ```
///
/// One that takes and returns nothing is an iterator:
///
/// ```
/// use fiber_bridge::fiber::Coroutine;
///
/// let squares = Coroutine::new(|yielder, ()| (1..).for_each(|n| yielder.suspend(n * n)));
/// assert_eq!(squares.take(3).collect::<Vec<u32>>(), [1, 4, 9]);
/// ```
///
/// The body may block, and [`resume`](Self::resume) then blocks as
/// [`block_on`](super::block_on) does. To its code it is a thread, with thread-locals and
/// fiber-locals of its own.
///
/// Dropping an unfinished coroutine unwinds it. If it cannot be unwound, as with
/// `panic = "abort"`, its stack is leaked with a warning.
///
/// What goes in and out must be `Send`. Make other values inside the body:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(7);
/// fiber_bridge::fiber::Coroutine::<(), (), _>::new(move |_, ()| *shared);
/// ```
pub struct Coroutine<I, Y, R = ()> {
    /// `None` once it has ended.
    job: Option<Hosted<R>>,
    exchange: Arc<Mutex<Exchange<I, Y>>>,
    stack_size: Option<usize>,
}

/// Where the two sides leave values for each other.
struct Exchange<I, Y> {
    input: Option<I>,
    output: Option<Y>,
    /// The body is in `suspend`, and not in some other wait.
    is_suspended: bool,
}

/// What a coroutine did when it was resumed. [`Coroutine`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumed<Y, R> {
    /// It passed this to [`Yielder::suspend`], and can be resumed again.
    Yielded(Y),
    /// It ended with this.
    Returned(R),
}

/// The inside of a [`Coroutine`]. [`Coroutine::reset`] has an example.
pub struct Yielder<I, Y> {
    exchange: Arc<Mutex<Exchange<I, Y>>>,
    body: JobId,
}

impl<I, Y> Yielder<I, Y> {
    /// Makes [`Coroutine::resume`] return `value`, and returns what the next call is given.
    /// [`Coroutine`] has an example.
    ///
    /// # Panics
    ///
    /// If it is called by a task that the body runs, and not by the body.
    #[track_caller]
    pub fn suspend(&self, value: Y) -> I {
        assert!(
            context::current_job().id() == self.body,
            "only its own body can suspend a coroutine"
        );
        // An earlier one is still there if the coroutine is being dropped.
        let untaken = self.exchange.lock().output.replace(value);
        drop(untaken);
        loop {
            self.exchange.lock().is_suspended = true;
            context::pause();
            if let Some(input) = self.exchange.lock().input.take() {
                return input;
            }
            // The coroutine is being dropped.
            context::unwind_if_interrupted();
        }
    }
}

impl<I: Send + 'static, Y: Send + 'static, R: Send + 'static> Coroutine<I, Y, R> {
    /// Makes a coroutine. `body` starts at the first [`resume`](Self::resume), with its input.
    /// [`Coroutine`] has an example.
    #[track_caller]
    pub fn new(body: impl FnOnce(&Yielder<I, Y>, I) -> R + Send + 'static) -> Self {
        Self::on(None, body)
    }

    /// [`new`](Self::new) with a stack of `bytes`, from 16 KiB to 1 GiB, and not 2 MiB.
    /// [`reset`](Self::reset) has an example.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the size is out of range.
    #[track_caller]
    pub fn with_stack_size(
        bytes: usize,
        body: impl FnOnce(&Yielder<I, Y>, I) -> R + Send + 'static,
    ) -> io::Result<Self> {
        Spec::new(Carriers::Identities).with_size(bytes)?;
        Ok(Self::on(Some(bytes), body))
    }

    /// Ends the coroutine as dropping it would, and gives it a new body. Its stack goes back to
    /// the pool, from where the new body takes it.
    ///
    /// ```
    /// use fiber_bridge::fiber::{Coroutine, Resumed, Yielder};
    ///
    /// let mut step = Coroutine::with_stack_size(256 << 10, |_: &Yielder<u32, ()>, n| n + 1)?;
    /// assert_eq!((step.resume(3), step.is_finished()), (Resumed::Returned(4), true));
    /// step.reset(|_, n| n * 2);
    /// assert_eq!(step.resume(3), Resumed::Returned(6));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn reset(&mut self, body: impl FnOnce(&Yielder<I, Y>, I) -> R + Send + 'static) {
        *self = Self::on(self.stack_size, body);
    }

    #[track_caller]
    fn on(
        stack_size: Option<usize>,
        body: impl FnOnce(&Yielder<I, Y>, I) -> R + Send + 'static,
    ) -> Self {
        let exchange =
            Arc::new(Mutex::new(Exchange { input: None, output: None, is_suspended: false }));
        let inside = exchange.clone();
        let call = move || {
            let first = inside.lock().input.take().expect("`resume` starts the body");
            body(&Yielder { exchange: inside, body: context::current_job().id() }, first)
        };
        Coroutine { job: Some(Hosted::new(call, stack_size)), exchange, stack_size }
    }
}

impl<I, Y, R> Coroutine<I, Y, R> {
    /// Runs the body until it yields or returns. [`Coroutine`] has an example.
    ///
    /// # Cancellation
    ///
    /// If the caller is cancelled or timed out while the body blocks, the coroutine is cancelled
    /// for good. Should that unwind the body, the caller unwinds too.
    ///
    /// # Panics
    ///
    /// If the body does, if it has ended before, or if the process can have no more carriers.
    #[track_caller]
    pub fn resume(&mut self, input: I) -> Resumed<Y, R> {
        let job = self.job.as_mut().expect("a coroutine was resumed after it had ended");
        let unread = {
            let mut exchange = self.exchange.lock();
            exchange.is_suspended = false;
            exchange.input.replace(input)
        };
        drop(unread);
        let ending = match job.resume() {
            Poll::Ready(ending) => Some(ending),
            Poll::Pending if self.exchange.lock().is_suspended => None,
            // A body that unwound would leave a caller that cannot with nothing to return.
            Poll::Pending if cfg!(panic = "unwind") && !context::may_unwind() => {
                context::block_on(next_stop(job, &self.exchange))
            }
            Poll::Pending => {
                context::try_block_on(next_stop(job, &self.exchange)).unwrap_or_else(|_| {
                    job.job().cancel();
                    context::shield(|| context::block_on(next_stop(job, &self.exchange)))
                })
            }
        };
        let Some(ending) = ending else {
            return Resumed::Yielded(
                self.exchange.lock().output.take().expect("`suspend` left a value"),
            );
        };
        self.job = None;
        Resumed::Returned(ending.unwrap_or_else(|error| {
            if error.is_cancelled() {
                context::unwind_if_interrupted();
            }
            error.resume()
        }))
    }

    /// Whether the body has returned or panicked. [`reset`](Self::reset) has an example.
    pub fn is_finished(&self) -> bool {
        self.job.is_none()
    }
}

/// Follows a body that is in a wait until it ends, or is in `suspend`.
async fn next_stop<I, Y, R>(
    job: &mut Hosted<R>,
    exchange: &Mutex<Exchange<I, Y>>,
) -> Option<Result<R, JoinError>> {
    // It may have stopped only to let other jobs run.
    task::yield_now().await;
    poll_fn(|cx| match job.poll(cx) {
        Poll::Pending if exchange.lock().is_suspended => Poll::Ready(None),
        poll => poll.map(Some),
    })
    .await
}

impl<I, Y, R> Drop for Coroutine<I, Y, R> {
    fn drop(&mut self) {
        let Some(mut job) = self.job.take() else { return };
        job.job().cancel();
        // A body whose wait fails, or that catches the unwinding, may get as far as a `suspend`.
        let ended = (0..MOST_DROP_RESUMES).any(|_| {
            self.exchange.lock().is_suspended = false;
            job.resume().is_ready()
                || !self.exchange.lock().is_suspended
                    && context::shield(|| context::block_on(next_stop(&mut job, &self.exchange)))
                        .is_some()
        });
        if !ended {
            job.leak("it is a coroutine that was dropped where it could not be unwound");
        }
    }
}

impl<Y> Iterator for Coroutine<(), Y> {
    type Item = Y;

    fn next(&mut self) -> Option<Y> {
        match (!self.is_finished()).then(|| self.resume(()))? {
            Resumed::Yielded(item) => Some(item),
            Resumed::Returned(()) => None,
        }
    }
}

impl<Y> FusedIterator for Coroutine<(), Y> {}

impl<I, Y, R> fmt::Debug for Coroutine<I, Y, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coroutine").field("finished", &self.is_finished()).finish()
    }
}

impl<I, Y> fmt::Debug for Yielder<I, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Yielder").finish_non_exhaustive()
    }
}
