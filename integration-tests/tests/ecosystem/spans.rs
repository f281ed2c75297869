//! A span stays with the job that entered it.

use std::fmt::{self, Debug};
use std::sync::{Arc, Once};
use std::thread::{self, ThreadId};
use std::time::Duration;

use fiber_bridge::sync::Latch;
use fiber_bridge::{BlockingGet, fiber, task};
use integration_tests::probe::{Count, crowd};
use integration_tests::{on_every_host, passes_in_child, with_deadline};
use tracing::field::{Empty, Field};
use tracing::span::Attributes;
use tracing::{Id, Instrument, Span, info_span};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::one_worker;

fn subscribe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Registry::default()).unwrap());
}

fn current() -> Option<&'static str> {
    Some(Span::current().metadata()?.name())
}

on_every_host! {
    fn nested_spans_outlast_waits() {
        subscribe();
        let wait = || fiber::sleep(Duration::from_millis(1));
        info_span!("outer").in_scope(|| {
            info_span!("inner").in_scope(|| {
                wait();
                assert_eq!(current(), Some("inner"));
            });
            wait();
            assert_eq!(current(), Some("outer"));
        });
        wait();
        assert_eq!(current(), None);
    }
}

#[test]
fn neighbours_see_only_their_own() {
    subscribe();
    with_deadline(|| {
        let take_turns = |name| {
            for _ in 0..100 {
                fiber::yield_now();
                assert_eq!(current(), name);
            }
        };
        let runtime = one_worker();
        let parent = runtime.spawn_fiber(move || {
            [
                fiber::spawn(move || info_span!("a").in_scope(|| take_turns(Some("a")))),
                fiber::spawn(move || take_turns(None)),
                task::spawn(async move { take_turns(Some("b")) }.instrument(info_span!("b"))),
                task::spawn(async move { take_turns(None) }),
            ]
        });
        parent.join().unwrap().into_iter().for_each(|job| job.join().unwrap());
    });
}

#[test]
fn a_job_starts_in_the_span_that_it_was_spawned_from() {
    subscribe();
    with_deadline(|| {
        let jobs = info_span!("parent").in_scope(|| {
            [
                fiber::spawn(current),
                task::spawn(async { (task::yield_now().await, current()).1 }),
                task::spawn_blocking(current),
            ]
        });
        assert_eq!(jobs.map(|job| job.join().unwrap()), [Some("parent"); 3]);
        assert_eq!(
            fiber::run(current).instrument(info_span!("polled")).blocking_get(),
            Some("polled")
        );
        assert_eq!(fiber::spawn(current).join().unwrap(), None);
    });
}

/// Counts enters, exits and closes.
struct Tally([Count; 3]);

impl<S: tracing::Subscriber> Layer<S> for Tally {
    fn on_enter(&self, _: &Id, _: Context<'_, S>) {
        self.0[0].bump();
    }

    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        self.0[1].bump();
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        self.0[2].bump();
    }
}

/// Fails unless a span has the values that `a_crowd_…` gives it.
struct Inspector;

impl<S: tracing::Subscriber> Layer<S> for Inspector {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        let mut seen = String::new();
        span.record(&mut |field: &Field, value: &dyn Debug| seen += &format!("{field}={value:?} "));
        assert!(seen.is_empty() || seen == "n=7 text=\"a\" is_own=true ", "{seen}");
    }
}

/// Shows whether it is formatted on the thread that made it.
struct IsOwn(ThreadId);

impl Debug for IsOwn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 == thread::current().id()).fmt(f)
    }
}

/// The registry panics beyond 4,096 threads, so real ones cannot do this.
#[test]
fn a_crowd_waits_in_spans_of_the_registry_and_the_subscriber_sees_no_switch() {
    passes_in_child(|| {
        let jobs = crowd(20_000);
        let counts = [(); 3].map(|()| Count::new());
        let subscriber = Registry::default().with(Tally(counts.clone())).with(Inspector);
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let (runtime, all) = (one_worker(), Arc::new(Latch::new(jobs)));
        let member = |_| {
            let all = all.clone();
            runtime.spawn_fiber(move || {
                let outer = info_span!("outer").entered();
                let is_own = IsOwn(thread::current().id());
                let inner =
                    info_span!("inner", n = 7, later = Empty, text = "a", ?is_own).entered();
                all.count_down();
                all.wait();
                assert_eq!(Span::current().id(), inner.id());
                drop(inner);
                assert_eq!(Span::current().id(), outer.id());
            })
        };
        futures::future::try_join_all((0..jobs).map(member)).blocking_get().unwrap();
        assert_eq!(counts.map(|count| count.get()), [2 * jobs; 3]);
        let downcasts = || tracing::dispatcher::get_default(|current| current.is::<Registry>());
        assert!(runtime.spawn_fiber(downcasts).join().unwrap(), "the crowd has gone");
    });
}
