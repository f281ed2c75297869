//! `tokio.rs` without the `tokio` feature.

use std::cell::Cell;

use crate::context::Job;

#[derive(Clone, Default)]
pub(crate) struct Tokio {}

impl Tokio {
    pub(crate) const NONE: Tokio = Tokio {};

    #[inline]
    pub(crate) fn current() -> Tokio {
        Tokio::NONE
    }

    #[inline]
    pub(crate) fn enter_if<R>(&self, _condition: bool, body: impl FnOnce() -> R) -> R {
        body()
    }
}

#[derive(Default)]
pub(crate) struct TokioGuard {}

impl TokioGuard {
    #[inline]
    pub(crate) fn enter(&self, _own: &Cell<Tokio>, _otherwise: &Tokio) {}

    #[inline]
    pub(crate) fn exit(&self, _job: &Job) {}
}

#[inline]
pub(crate) fn unconstrained_if<R>(_holds_thread: bool, body: impl FnOnce() -> R) -> R {
    body()
}

#[derive(Clone, Copy)]
pub(crate) struct CallSite;

impl CallSite {
    #[inline]
    pub(crate) fn here() -> CallSite {
        CallSite
    }

    #[inline]
    pub(crate) fn warn_if_tokio_is_held(self, _holds_thread: bool) {}
}
