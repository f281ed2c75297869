//! Borrows a worker's thread from tokio, and notices when tokio has none left to go on with.
//!
//! `block_in_place` queues the worker for tokio's blocking pool. If the pool is at its limit the
//! worker stays in that queue, and once all are there the runtime is frozen. tokio does not tell its
//! limit. So the last few borrowers, whose workers those would be, send a probe through the pool
//! and one through the workers. If neither comes back, the borrower takes its worker back and
//! fails, and the count is remembered so that later calls fail at once.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::sys::lock::Mutex;
use tokio::runtime::{Handle, Id};
use tokio::task::block_in_place;

/// How long a borrower waits before it probes, and then for each answer.
const PROBE_AFTER: Duration = Duration::from_millis(150);
/// How often a remembered limit is tried again. Others may have been using the pool.
const RETRY_AFTER: Duration = Duration::from_millis(100);

static RUNTIMES: LazyLock<Mutex<HashMap<Id, Loans>>> = LazyLock::new(Mutex::default);

/// One runtime's threads that are out on loan. It is kept while there are any, or a limit.
#[derive(Default)]
struct Loans {
    begun: u64,
    ended: u64,
    limit: Option<u64>,
    /// When the limit was last tried. It is `None` while that probe is under way.
    tried_at: Option<Instant>,
}

impl Loans {
    fn count(&self) -> u64 {
        self.begun - self.ended
    }
}

/// tokio has no thread left to lend.
pub(crate) struct Exhausted(u64);

impl fmt::Display for Exhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "this blocking call in a tokio task needs a thread of tokio's pool, and with {} such \
             calls waiting there is none left. Raise tokio's max_blocking_threads, or put the \
             synchronous code in a fiber, which needs no thread: fiber::run(|| ..).await",
            self.0
        )
    }
}

fn with_loans<R>(runtime: Id, f: impl FnOnce(&mut Loans) -> R) -> R {
    let mut runtimes = RUNTIMES.lock();
    let loans = runtimes.entry(runtime).or_default();
    let result = f(loans);
    if loans.count() == 0 && loans.limit.is_none() {
        runtimes.remove(&runtime);
    }
    result
}

pub(super) fn borrow_thread(
    runtime: &Handle,
    may_refuse: bool,
    park: &dyn Fn(Option<Duration>) -> bool,
) -> Result<(), Exhausted> {
    let id = runtime.id();
    let ticket = with_loans(id, |loans| {
        if may_refuse && loans.limit.is_some_and(|limit| loans.count() >= limit) {
            return Err(Exhausted(loans.count()));
        }
        loans.begun += 1;
        Ok(loans.begun)
    });
    let ticket = ticket.inspect_err(|_| retry_limit(runtime))?;
    let _ended = scopeguard::guard((), |()| with_loans(id, |loans| loans.ended += 1));

    let has_begun = Cell::new(false);
    let wait = || {
        has_begun.set(true);
        if park(Some(PROBE_AFTER)) {
            return false;
        }
        let workers = runtime.metrics().num_workers() as u64;
        let is_among_last = with_loans(id, |loans| loans.begun - ticket < workers);
        may_refuse && is_among_last && freezes(runtime, park) || !park(None)
    };
    // It panics on current-thread tokio with another runtime entered, which no call tells of.
    let is_frozen = match panic::catch_unwind(AssertUnwindSafe(|| block_in_place(wait))) {
        Ok(is_frozen) => is_frozen,
        Err(payload) if has_begun.get() => panic::resume_unwind(payload),
        Err(_) => !park(None),
    };
    if !is_frozen {
        return Ok(());
    }
    Err(with_loans(id, |loans| {
        let others = loans.count() - 1;
        (loans.limit, loans.tried_at) = (Some(others), Some(Instant::now()));
        Exhausted(others)
    }))
}

/// Waits until `park` is over, this thread's worker has found another, or the runtime has frozen.
fn freezes(runtime: &Handle, park: &dyn Fn(Option<Duration>) -> bool) -> bool {
    let probe = || {
        let answered = Arc::new(AtomicBool::new(false));
        (answered.clone(), move || answered.store(true, Relaxed))
    };
    // The pool's queue is first in, first out, so this runs after the worker has been picked up.
    let (is_replaced, answer) = probe();
    runtime.spawn_blocking(answer);
    loop {
        let (tasks_run, answer) = probe();
        runtime.spawn(async move { answer() });
        if park(Some(PROBE_AFTER)) || is_replaced.load(Relaxed) {
            return false;
        }
        if !tasks_run.load(Relaxed) {
            return true;
        }
    }
}

/// Forgets the limit if the pool turns out to have a thread although no loan has ended.
fn retry_limit(runtime: &Handle) {
    let id = runtime.id();
    let due = |loans: &mut Loans| {
        loans.tried_at.take_if(|at| at.elapsed() >= RETRY_AFTER).map(|_| loans.ended)
    };
    let Some(ended) = with_loans(id, due) else { return };
    runtime.spawn_blocking(move || {
        with_loans(id, |loans| {
            loans.tried_at = Some(Instant::now());
            loans.limit = loans.limit.filter(|_| loans.ended != ended);
        });
    });
}
