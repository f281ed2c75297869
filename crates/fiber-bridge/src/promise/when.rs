//! `when_all` and `when_any` wait for several futures at once.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::join;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};

use super::woken::Woken;
use crate::context::budget;

/// Waits for every future of a collection or of a tuple, and gives their outputs in that order.
///
/// A collection gives a `Vec`, at once if it is empty. A tuple, of up to eight, gives a tuple. One
/// future's error does not end the wait for the others.
///
/// ```
/// use fiber_bridge::{BlockingGet, fiber, promise};
///
/// let squares = promise::when_all((1..=3).map(|n| promise::ready(n * n)));
/// assert_eq!(squares.blocking_get(), [Ok(1), Ok(4), Ok(9)]);
///
/// let mixed = promise::when_all((promise::ready("id"), fiber::spawn(|| 7)));
/// let (name, number) = mixed.blocking_get();
/// assert_eq!((name.unwrap(), number.unwrap()), ("id", 7));
/// ```
///
/// # Cancel safety
///
/// Dropping it drops the futures, and the outputs of those that had ended.
pub fn when_all<Shape, S: FutureSet<Shape>>(futures: S) -> impl Future<Output = S::Outputs> {
    futures.all()
}

/// What [`when_all`] takes: anything that iterates over futures, or a tuple of futures.
///
/// `Shape` only tells the two apart, and is always inferred.
///
/// ```
/// use fiber_bridge::{BlockingGet, promise::FutureSet};
///
/// assert_eq!((async { 1 }, async { "two" }).all().blocking_get(), (1, "two"));
/// ```
pub trait FutureSet<Shape> {
    /// The outputs of all the futures.
    type Outputs;

    /// Waits for all the futures. [`FutureSet`] has an example.
    fn all(self) -> impl Future<Output = Self::Outputs>;
}

impl<F: Future, I: IntoIterator<Item = F>> FutureSet<[F; 0]> for I {
    type Outputs = Vec<F::Output>;

    fn all(self) -> impl Future<Output = Self::Outputs> {
        // Not `join_all`, which polls all of a short list at each wake-up. Nested, such lists can
        // use up the budget before they reach the future that is ready.
        FuturesOrdered::from_iter(self).collect()
    }
}

/// `nest!(f; a b c)` is `f(a, f(b, c))`, as an expression or, with no `f`, as a pattern.
macro_rules! nest {
    ($($pair:ident)?; $last:ident) => { $last };
    ($($pair:ident)?; $first:ident $($rest:ident)+) => {
        $($pair)?($first, nest!($($pair)?; $($rest)+))
    };
}

macro_rules! tuple_sets {
    () => {};
    ($First:ident $first:ident $($Rest:ident $rest:ident)*) => {
        impl<$First: Future, $($Rest: Future),*> FutureSet<()> for ($First, $($Rest),*) {
            type Outputs = ($First::Output, $($Rest::Output),*);

            fn all(self) -> impl Future<Output = Self::Outputs> {
                let ($first, $($rest),*) = self;
                nest!(join; $first $($rest)*).map(|nest!(; $first $($rest)*)| ($first, $($rest),*))
            }
        }
        tuple_sets!($($Rest $rest)*);
    };
}
tuple_sets!(A a B b C c D d E e F f G g H h);

/// Waits for the first of some futures to end. Gives its index, its output, and the rest.
///
/// The rest keep their order. If several are ready, the lowest index wins. With no futures at all
/// it gives `None` at once. Each call polls them all once, so to take many one by one, use
/// [`FuturesUnordered`](futures::stream::FuturesUnordered).
///
/// ```
/// use fiber_bridge::{BlockingGet, Promise, promise};
///
/// let (_slow, slow_answer) = Promise::pair();
/// let first = promise::when_any([slow_answer, promise::ready("cached")]);
/// let (index, answer, rest) = first.blocking_get().unwrap();
/// assert_eq!((index, answer, rest.len()), (1, Ok("cached"), 1));
/// ```
///
/// # Cancel safety
///
/// Dropping it drops the futures. Pass `&mut` references to keep them.
pub fn when_any<F: Future + Unpin>(
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Option<(usize, F::Output, Vec<F>)>> + Unpin {
    // Not `select_all`, which reorders the rest, so that indexes could not be followed.
    let mut futures = Vec::from_iter(futures);
    let mut woken = Woken::new(futures.len());
    poll_fn(move |cx| {
        if futures.is_empty() {
            return Poll::Ready(None);
        }
        if !budget::remains() {
            ready!(budget::spend(cx));
        }
        for index in woken.take(cx.waker()) {
            let mut cx = Context::from_waker(woken.waker(index));
            // A future that was refused for lack of budget would lose to a later one, or to a timeout.
            let poll = budget::refund_if_pending(|| Pin::new(&mut futures[index]).poll(&mut cx));
            if let Poll::Ready(output) = poll {
                futures.remove(index);
                return Poll::Ready(Some((index, output, mem::take(&mut futures))));
            }
        }
        Poll::Pending
    })
}
