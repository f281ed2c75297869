//! `unblock` runs a closure that borrows on the blocking pool, and so always waits for it.

use crate::context::{self, Call, JobKind, Options, Plan};
use crate::runtime::current::{self, Rejected};

/// Runs a closure on the blocking pool and waits for it, so that it holds up no worker.
///
/// The closure may borrow, and so it is always waited for: a cancellation or a timeout arrives at
/// the caller's next wait. If there is no pool to go to, because the caller is on one already or
/// no thread can be had, the closure runs in place.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let path = String::from("/");
/// assert!(fiber::unblock(|| std::fs::metadata(&path))?.is_dir());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If the closure does, or as [`block_on`](super::block_on) does in a task that can have no carrier.
#[track_caller]
pub fn unblock<T: Send>(closure: impl FnOnce() -> T + Send) -> T {
    let Some(runtime) = current::current().ok().filter(|_| !current::on_pool()) else {
        return closure();
    };
    // After this the wait below cannot fail for want of a carrier.
    context::claim_carrier();

    let mut closure = Some(closure);
    let call = Call::new(|| closure.take().map(|closure| closure()));
    let plan =
        Plan::new(JobKind::Blocking).with(Options { uncancellable: true, ..Options::default() });
    // SAFETY: the closure and its result are `Send`, and the job has finished before this returns
    // or unwinds: `block_on_uninterrupted` does not end early, and a suspended stack is never freed.
    let (job, handle) = unsafe { context::create_unchecked(call, plan) };
    let output = match runtime.submit_blocking(job) {
        Ok(()) => context::block_on_uninterrupted(handle).unwrap_or_else(|error| error.resume()),
        Err(Rejected(job, _)) => {
            // SAFETY: the job is new, and `Send`.
            unsafe { context::run::reject(job, None, None) };
            None
        }
    };
    output.or_else(|| closure.map(|closure| closure())).expect("the closure ran here or there")
}
