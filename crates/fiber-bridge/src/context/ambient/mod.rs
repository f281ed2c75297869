//! What other libraries keep in thread-locals, and a job has to take with it.
//!
//! With a feature off, its part is made of empty types and calls that do nothing.

#[cfg_attr(not(feature = "tracing"), path = "no_spans.rs")]
mod spans;
#[cfg_attr(not(feature = "tokio"), path = "no_tokio.rs")]
mod tokio;

pub(super) use self::spans::Spans;
pub(super) use self::tokio::{CallSite, TokioGuard};
pub(crate) use self::tokio::{Tokio, unconstrained_if};
