//! What makes jobs at home among tokio and tracing, each behind its feature.
//!
//! A job starts in the tokio runtime and the span that were current where it was spawned. Those are
//! entered around each poll, so once for a fiber: its carrier keeps them across its waits. `tokio`
//! also lets a tokio task wait without freezing its runtime, and `tracing` lets more carriers be in
//! spans than a subscriber expects threads. `propagate` adds contexts of the user's own.

mod propagate;
#[cfg_attr(not(feature = "tokio"), path = "no_tokio.rs")]
pub(crate) mod tokio;
#[cfg_attr(not(feature = "tracing"), path = "no_tracing.rs")]
mod tracing;

use std::sync::Arc;

use self::propagate::Captured;
pub use self::propagate::Propagate;
pub(crate) use self::propagate::Propagator;
use self::tokio::Tokio;
use self::tracing::Span;
pub(crate) use self::tracing::{has_room, prepare_identity};

/// What a job takes over from the place where it was spawned.
#[derive(Default)]
pub(crate) struct Inherited {
    tokio: Option<Tokio>,
    span: Option<Span>,
    propagated: Option<Captured>,
}

impl Inherited {
    /// Whether [`capture`](Self::capture) may find a span.
    #[inline(always)]
    pub(crate) fn may_find_span() -> bool {
        Span::may_be_current()
    }

    /// What is current here, if anything is. It is never inlined, since it reads thread-locals that
    /// may be shared.
    #[inline(never)]
    pub(crate) fn capture(tokio: Option<Tokio>) -> Option<Box<Inherited>> {
        let span = Span::current();
        (tokio.is_some() || span.is_some())
            .then(|| Box::new(Inherited { tokio, span, propagated: None }))
    }

    /// Adds what `propagators` find here. The first is the outermost.
    pub(crate) fn propagate(&mut self, propagators: &[Arc<dyn Propagator>]) {
        self.propagated =
            propagators.iter().rfold(None, |inner, next| Some(next.clone().capture(inner)));
    }

    /// Calls `body` inside what was captured, and inside `otherwise` if that was no tokio runtime.
    #[inline(never)]
    pub(crate) fn enter(
        own: Option<&Inherited>,
        otherwise: Option<&Tokio>,
        body: &mut dyn FnMut(),
    ) {
        let _tokio = own.and_then(|own| own.tokio.as_ref()).or(otherwise).map(Tokio::enter);
        let _span = own.and_then(|own| own.span.as_ref()).map(Span::enter);
        match own.and_then(|own| own.propagated.as_ref()) {
            Some(inside) => inside(body),
            None => body(),
        }
    }
}
