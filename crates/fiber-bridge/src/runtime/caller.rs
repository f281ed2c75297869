//! `Runtime::block_on`, where the calling thread may be a worker.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use futures::FutureExt;
use futures::future::{Either, select};

use super::worker::{self, Worker};
use super::{DEFAULT_GRACE, Handle};
use crate::context::{self, Job, JobKind, Plan};

/// The worker that a calling thread becomes.
pub(super) const SEAT: usize = 0;

#[track_caller]
pub(super) fn block_on<F: Future>(handle: &Handle, future: F) -> F::Output {
    let shared = &handle.shared;
    let inside =
        worker::with(|worker| worker.is_some_and(|worker| Arc::ptr_eq(&worker.shared, shared)));
    if !shared.config.use_caller || inside {
        return handle.block_on(future);
    }

    // While another thread has the seat, this one only waits: for its future, or for the seat.
    let mut future = pin!(future);
    let _seat = match shared.seat.try_lock() {
        Some(seat) => seat,
        None => match handle.block_on(select(future.as_mut(), shared.seat.lock())) {
            Either::Left((output, _)) => return output,
            Either::Right((seat, _)) => seat,
        },
    };

    let future =
        future.inspect(|_| worker::with(|worker| worker.into_iter().for_each(Worker::interrupt)));
    // SAFETY: the job is pinned to this thread, and has finished and been joined before this returns.
    let (job, root) = unsafe { context::create_unchecked(future, Plan::new(JobKind::Task)) };
    job.pin(SEAT);
    Worker::enter(shared.clone(), SEAT, |worker| {
        worker.spawn(job);
        context::ambient::unconstrained_if(true, || {
            worker.run(None, || root.is_finished());
            leave(worker);
        });
    });
    root.join().unwrap_or_else(|error| error.resume())
}

/// Ends what is pinned to this thread, and leaves everything else to the other workers.
fn leave(worker: &Worker) {
    let (shared, deadline) = (&worker.shared, Instant::now() + DEFAULT_GRACE);
    worker.leaving.set(true);
    shared.share_out(worker.remote());

    let is_here = |job: &Job| job.worker() == Some(SEAT) && !job.is_abandoned();
    loop {
        let pinned: Vec<_> = shared.enrolled().filter(is_here).collect();
        if pinned.is_empty() {
            return;
        }
        if Instant::now() >= deadline {
            return pinned.iter().for_each(|job| abandon(worker, job));
        }
        pinned.iter().for_each(Job::cancel);
        for job in &pinned {
            worker.run(Some(deadline), || !is_here(job));
        }
    }
}

/// Leaks a job that has outstayed its thread's time as a worker. The next may be another thread.
fn abandon(worker: &Worker, job: &Job) {
    job.abandon();
    worker.shared.outside.finished.fetch_add(1, SeqCst);
    crate::warn::warn(format_args!(
        "{} is leaked: it was pinned to the thread in block_on, and did not end when cancelled",
        **job
    ));
}
