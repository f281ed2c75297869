//! Futures that a test polls by hand, to put events in an exact order.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use integration_tests::eventually;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub struct Stepped<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    woken: Arc<Flag>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<'a, T> Stepped<'a, T> {
    pub fn new(future: impl Future<Output = T> + 'a) -> Self {
        Self { future: Box::pin(future), woken: Arc::default() }
    }

    /// Polls `future` once, which must leave it waiting.
    #[track_caller]
    pub fn waiting(future: impl Future<Output = T> + 'a) -> Self {
        let mut stepped = Self::new(future);
        assert!(stepped.poll().is_none(), "it did not have to wait");
        stepped
    }

    /// Each poll has a new waker, so a wake-up of an older one does not count.
    pub fn poll(&mut self) -> Option<T> {
        self.woken = Arc::default();
        let waker = Waker::from(self.woken.clone());
        match self.future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    /// Polls it whenever it is woken, until it is ready.
    #[track_caller]
    pub fn run(mut self) -> T {
        loop {
            eventually("it is woken", || self.is_woken());
            if let Some(output) = self.poll() {
                return output;
            }
        }
    }

    /// The output of a future that must have been woken, and must be ready.
    #[track_caller]
    pub fn finish(mut self) -> T {
        assert!(self.is_woken(), "it was not woken");
        self.poll().expect("it was woken, but is not ready")
    }
}

/// Runs a test that says who is woken, or for whom something is reserved, at each step.
///
/// That holds only until a notification lapses, which takes ten milliseconds or more. So a run that
/// fails after the machine has held it up for that long is repeated.
pub fn before_anything_lapses(test: impl Fn()) {
    // A select shuffles its arms with this generator, and a real failure must come again.
    let seed = fastrand::u64(..);
    let test = || {
        fastrand::seed(seed);
        test();
    };
    for _ in 0..100 {
        let start = Instant::now();
        match panic::catch_unwind(AssertUnwindSafe(&test)) {
            Ok(()) => return,
            Err(_) if start.elapsed() >= Duration::from_millis(10) => {}
            Err(failure) => panic::resume_unwind(failure),
        }
    }
    test();
}

/// Checks `property` on generated cases. `PROPTEST_RNG_SEED` picks other cases than the usual.
pub fn check<S: Strategy<Value: Clone>>(strategy: S, property: impl Fn(S::Value)) {
    let mut config = Config { cases: 1000, failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0x5EED);
    }
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        before_anything_lapses(|| property(case.clone()));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
