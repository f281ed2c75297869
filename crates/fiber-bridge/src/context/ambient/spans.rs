//! Keeps the spans that a job has entered with that job.
//!
//! A subscriber has one stack of spans for each thread, and shows only its top. So the stack is
//! read by exiting span after span.

#![forbid(unsafe_code)]

use std::cell::Cell;

use tracing::Span;

/// Ends the reading of a subscriber whose current span does not change on an exit.
const MOST_SPANS: usize = 1024;

/// The spans that were entered on this thread before the job got its turn. A worker has none.
#[derive(Default)]
pub(crate) struct Spans(Cell<Vec<Span>>);

/// A suspended job's spans, outermost first. Dropping this enters them again.
pub(crate) struct Aside(Vec<Span>);

impl Spans {
    /// Called when the job's turn begins.
    #[inline]
    pub(crate) fn note_hosts(&self, may_suspend: bool) {
        if may_suspend {
            let hosts = exit_all();
            hosts.iter().for_each(enter);
            self.0.set(hosts);
        }
    }

    /// Leaves the thread with only the spans that it had then.
    #[inline]
    pub(crate) fn set_own_aside(&self) -> Aside {
        let mut own = exit_all();
        for host in self.0.take() {
            // The job may have entered the same span once more.
            if let Some(index) = own.iter().position(|span| span.id() == host.id()) {
                enter(&own.remove(index));
            }
        }
        Aside(own)
    }
}

impl Drop for Aside {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(enter);
    }
}

// Neither is ever inlined, because they reach thread-locals on both sides of a switch.
#[inline(never)]
fn enter(span: &Span) {
    span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
}

/// Exits this thread's spans, and returns them outermost first.
#[inline(never)]
fn exit_all() -> Vec<Span> {
    let exit = || {
        let span = Span::current();
        span.with_subscriber(|(id, subscriber)| subscriber.exit(id)).map(|()| span)
    };
    let mut spans: Vec<_> = std::iter::from_fn(exit).take(MOST_SPANS).collect();
    spans.reverse();
    spans
}
