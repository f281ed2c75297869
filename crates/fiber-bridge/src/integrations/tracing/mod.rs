//! A job's span, and spans in more identities than a subscriber has room for.
//!
//! The registry of `tracing_subscriber` keeps spans in a `sharded_slab`, which numbers each thread
//! that touches it and panics past 4,096. Identities are numbered from zero too, so those from
//! [`CROWDED_FROM`] on stay out of its way. Their slab thread-local is destroyed in advance, which
//! makes the slab treat them as threads that are exiting and give them no number, and they get a
//! dispatcher that creates spans under the kernel thread's own identity. To the subscriber that is
//! a call from another thread, so it is shown copies of the span's `values`.

mod values;

use std::sync::{LazyLock, OnceLock};
use std::thread;

use tracing::field::ValueSet;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Metadata, Subscriber, dispatcher};
use tracing_core::span::Current;

use self::values::Values;
use crate::sys::critical;
use crate::sys::identity::{self, at_home};
use crate::warn::warn;

/// Leaves the slab some hundreds of numbers for real threads.
const CROWDED_FROM: usize = 3500;

pub(super) struct Span(tracing::Span);

#[inline]
fn has_subscriber() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

impl Span {
    #[inline]
    pub(super) fn may_be_current() -> bool {
        has_subscriber()
    }

    #[inline]
    pub(super) fn current() -> Option<Span> {
        has_subscriber().then(tracing::Span::current).filter(|span| !span.is_disabled()).map(Span)
    }

    pub(super) fn enter(&self) -> impl Sized {
        self.0.enter()
    }
}

/// Whether an identity that is made now would be no crowded one.
pub(crate) fn has_room() -> bool {
    !has_subscriber() || identity::next_number() < CROWDED_FROM
}

/// Readies the identity that the caller is in, which has this `number`. Says whether it is a crowded one.
///
/// # Safety
///
/// Nothing may have run in it before.
#[inline(never)]
pub(crate) unsafe fn prepare_identity(number: usize) -> bool {
    static SLAB: LazyLock<sharded_slab::Slab<()>> = LazyLock::new(sharded_slab::Slab::new);
    static CROWDED: OnceLock<Dispatch> = OnceLock::new();

    if number < CROWDED_FROM || !has_subscriber() {
        return false;
    }
    let global = at_home(|| dispatcher::get_default(Dispatch::clone));
    if global.is::<tracing::subscriber::NoSubscriber>() {
        return false;
    }
    // It panics if real threads have taken all the numbers, and has made the thread-local by then.
    let _touched = std::panic::catch_unwind(|| SLAB.insert(()).map(|key| SLAB.remove(key)));
    // SAFETY: passed on to the caller.
    unsafe { identity::destroy_thread_locals() };
    let crowded = CROWDED.get_or_init(|| {
        at_home(|| {
            // A suspended job may hold the logger's lock, and a worker between jobs is not replaced.
            let _detached = critical::start_thread(thread::Builder::new(), || warn(format_args!(
                "more than {CROWDED_FROM} jobs are suspended at once. The spans of the others work, \
                 but cannot be downcast to their subscriber, as OpenTelemetry's span.context() does"
            )));
            Dispatch::new(AtHome(global))
        })
    });
    // For the life of the identity.
    std::mem::forget(dispatcher::set_default(crowded));
    true
}

/// Passes everything on, and what adds to the registry under the kernel thread's identity.
struct AtHome(Dispatch);

impl Subscriber for AtHome {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.0.register_callsite(metadata)
    }

    /// The subscriber that it stands for gives the hint.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    /// Filters leave their verdicts in a thread-local, for `new_span` or `event` to pick up.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        match metadata.is_span() {
            true => at_home(|| self.0.enabled(metadata)),
            false => self.0.enabled(metadata),
        }
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let (metadata, values) = (span.metadata(), Values::of(span));
        let current = span.is_contextual().then(|| self.0.current_span());
        let parent = current.as_ref().map_or(span.parent(), Current::id).cloned();
        let create = |values: &ValueSet<'_>| {
            // The job may have moved since the filters were asked.
            self.0.enabled(metadata);
            self.0.new_span(&match parent {
                Some(parent) => Attributes::child_of(parent, metadata, values),
                None => Attributes::new_root(metadata, values),
            })
        };
        at_home(|| values.with(metadata.fields(), create))
    }

    fn try_close(&self, span: Id) -> bool {
        self.0.try_close(span)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.0.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.0.record_follows_from(span, follows);
    }

    fn event(&self, event: &Event<'_>) {
        self.0.event(event);
    }

    fn enter(&self, span: &Id) {
        self.0.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.0.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.0.clone_span(span)
    }

    fn current_span(&self) -> Current {
        self.0.current_span()
    }
}
