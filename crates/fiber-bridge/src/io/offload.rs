//! System calls that cannot be made non-blocking go to the blocking pool.

#![forbid(unsafe_code)]

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Either, ready};

use crate::context::{Cancelled, JobKind, Options, Plan};
use crate::runtime::current;

/// Makes `call` on the blocking pool. If this future is dropped, a call that has started runs to
/// its end, and one that has not never does. So it is only for calls that change nothing.
pub(crate) async fn offload<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let wanted = Arc::new(());
    let interest = Arc::downgrade(&wanted);
    start_on_pool(move || if interest.strong_count() > 0 { call() } else { Err(Cancelled.into()) })?
        .await?
}

/// Queues `call` for the blocking pool, where it runs whatever becomes of the future.
pub(crate) fn start_on_pool<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> io::Result<impl Future<Output = io::Result<T>>> {
    // Waiting for a second thread of a full pool would never end.
    if current::on_pool() {
        return Ok(Either::Left(ready(Ok(call()))));
    }
    // A shutdown cancels only the caller, which may be under a shield.
    let options = Options { uncancellable: true, ..Options::default() };
    let plan = Plan::new(JobKind::Blocking).with(options);
    let job = current::current()?.spawn_blocking_planned(call, plan);
    // A job that the pool cannot take has ended by now.
    if job.is_finished() {
        return Ok(Either::Left(ready(Ok(job.join()?))));
    }
    Ok(Either::Right(job.map(|output| Ok(output?))))
}
