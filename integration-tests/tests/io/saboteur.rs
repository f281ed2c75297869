//! Makes calls under random cancels, timeouts and drops.
//!
//! A failing case prints its seed, which fixes the calls and their limits, though not how the
//! threads interleave.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::{JoinHandle, task, time};
use futures::FutureExt;
use futures::future::BoxFuture;
use integration_tests::probe::Count;
use integration_tests::with_deadline;

use crate::fixture::runtime;

const SEEDS: u64 = 8;

/// One call, in its two forms.
pub trait Call: Send + 'static {
    type Output: Send + 'static;

    fn blocking(self) -> io::Result<Self::Output>;

    fn future(self) -> BoxFuture<'static, io::Result<Self::Output>>;
}

/// Makes calls, and does what it can to interrupt them.
pub struct Saboteur {
    pub rng: Rng,
    interrupted: Count,
}

impl Saboteur {
    pub fn fork(&mut self) -> Saboteur {
        Saboteur { rng: self.rng.fork(), interrupted: self.interrupted.clone() }
    }

    /// Gives what the call reported, or `None` if that was nothing or an interruption.
    pub fn attempt<C: Call>(&mut self, call: C) -> Option<C::Output> {
        if self.rng.u8(..8) == 0 {
            // The other side gets ahead, and has to wait.
            fiber::sleep(Duration::from_millis(2));
        }
        let limit = Duration::from_micros(self.rng.u64(..1_500).saturating_sub(500));
        let slot = Arc::new(Mutex::new(None));
        let shared = slot.clone();
        let report = move |result| *shared.lock().unwrap() = Some(result);
        let cancel = |job: JoinHandle<()>| {
            fiber::sleep(limit);
            job.cancel();
            assert!(job.join().err().is_none_or(|error| error.is_cancelled()));
        };
        match self.rng.u8(..5) {
            0 => cancel(fiber::spawn(move || report(call.blocking()))),
            1 => cancel(task::spawn(async move { report(call.future().await) })),
            2 => {
                let elapsed = fiber::timeout(limit, || report(call.blocking())).is_err();
                let took_effect = matches!(*slot.lock().unwrap(), Some(Ok(_)));
                assert!(!(elapsed && took_effect), "a call that took effect has timed out");
            }
            3 => drop(fiber::block_on(time::timeout(limit, call.future())).map(report)),
            _ => drop(call.future().now_or_never().map(report)),
        }
        let reported = slot.lock().unwrap().take();
        match reported {
            Some(Ok(output)) => return Some(output),
            Some(Err(error)) => {
                assert!(Cancelled::matches(&error) || error.kind() == ErrorKind::WouldBlock);
            }
            None => {}
        }
        self.interrupted.bump();
        None
    }

    /// Makes new calls until one succeeds.
    pub fn insist<C: Call>(&mut self, mut call: impl FnMut(&mut Rng) -> C) -> C::Output {
        loop {
            let call = call(&mut self.rng);
            if let Some(output) = self.attempt(call) {
                return output;
            }
        }
    }
}

pub fn for_each_seed(case: fn(Saboteur)) {
    let interrupted = Count::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let saboteur = Saboteur { rng: Rng::with_seed(seed), interrupted: interrupted.clone() };
        with_deadline(move || runtime(2).spawn_fiber(move || case(saboteur)).join().unwrap());
    }
    assert!(interrupted.get() > 0, "no call was interrupted");
}

macro_rules! call {
    (
        $name:ident$(<$stream:ident>)?($($field:ident: $kind:ty),*) -> $output:ty
        $(where [$($bounds:tt)*])?, $blocking:expr, $future:expr
    ) => {
        struct $name$(<$stream>)?($($kind),*);

        impl$(<$stream: Send + Sync + 'static>)? Call for $name$(<$stream>)? $(where $($bounds)*)? {
            type Output = $output;

            #[allow(unused_mut)]
            fn blocking(self) -> io::Result<$output> {
                let $name($(mut $field),*) = self;
                $blocking
            }

            #[allow(unused_mut)]
            fn future(self) -> BoxFuture<'static, io::Result<$output>> {
                let $name($(mut $field),*) = self;
                async move { $future }.boxed()
            }
        }
    };
}

pub(crate) use call;
