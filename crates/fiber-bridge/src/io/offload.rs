//! System calls that cannot be made non-blocking.

#![forbid(unsafe_code)]

use std::io;
use std::sync::Arc;

use crate::runtime::context;
use crate::wait::{Cancelled, JobKind, Options, Plan};

/// Makes `call` on the blocking pool. If this future is dropped, a call that has started runs to
/// its end, and one that has not never does.
pub(crate) async fn offload<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    // Waiting for a second thread of a full pool would never end.
    if context::on_pool() {
        return call();
    }
    let wanted = Arc::new(());
    let interest = Arc::downgrade(&wanted);
    let job = move || if interest.strong_count() > 0 { call() } else { Err(Cancelled.into()) };
    // Only the caller is cancelled by a shutdown, and it may be under a shield.
    let options = Options { uncancellable: true, ..Options::default() };
    let job =
        context::current()?.spawn_blocking_planned(job, Plan::new(JobKind::Blocking).with(options));
    job.await?
}
