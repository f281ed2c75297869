//! What stands in for `tokio` without that feature.

use std::convert::Infallible;
use std::panic::Location;
use std::task::{Context, Poll};
use std::time::Duration;

#[derive(Clone)]
pub(crate) enum Tokio {}

impl Tokio {
    pub(crate) fn current() -> Option<Tokio> {
        None
    }

    pub(crate) fn current_inlined() -> Option<Tokio> {
        None
    }

    pub(crate) fn enter(&self) -> impl Sized {}
}

pub(crate) type TaskId = Infallible;

pub(crate) fn task_id() -> Option<TaskId> {
    None
}

pub(crate) fn is_in_async_task() -> bool {
    false
}

#[inline(always)]
pub(crate) fn unconstrained_if<R>(_condition: bool, body: impl FnOnce() -> R) -> R {
    body()
}

pub(crate) fn hold_thread(
    _site: &'static Location<'static>,
    _may_refuse: bool,
    park: &dyn Fn(Option<Duration>) -> bool,
) -> Result<(), Infallible> {
    park(None);
    Ok(())
}

pub(crate) fn poll_budget(_: &mut Context<'_>) -> Poll<()> {
    Poll::Ready(())
}

pub(crate) fn spend_budget() {}
