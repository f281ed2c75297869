//! A span stays with the job that entered it.

use std::fmt::{self, Debug};
use std::sync::{Arc, Once};
use std::thread::{self, ThreadId};
use std::time::Duration;

use fiber_bridge::sync::Latch;
use fiber_bridge::{BlockingGet, Runtime, fiber, task};
use futures::future::try_join_all;
use integration_tests::probe::{Count, crowd, on_kernel_threads};
use integration_tests::{eventually, on_every_host, passes_in_child, with_deadline};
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
        try_join_all((0..jobs).map(member)).blocking_get().unwrap();
        assert_eq!(counts.map(|count| count.get()), [2 * jobs; 3]);
        assert!(runtime.spawn_fiber(downcasts).join().unwrap(), "the crowd has gone");
    });
}

fn downcasts() -> bool {
    tracing::dispatcher::get_default(|current| current.is::<Registry>())
}

/// Gathers a crowd, and lets all but the last hundred go. After `meanwhile` those go too, each with `end`.
fn outlast_a_crowd<T: Send + 'static>(
    runtime: &Runtime,
    meanwhile: impl FnOnce(),
    end: fn() -> T,
) -> Vec<T> {
    subscribe();
    let jobs = crowd(4000);
    let (all, room) = (Arc::new(Latch::new(jobs + 100)), Arc::new(Latch::new(1)));
    let member = |is_last: bool| {
        let (all, room) = (all.clone(), room.clone());
        runtime.spawn_fiber(move || {
            all.count_down();
            all.wait();
            is_last.then(|| {
                room.wait();
                assert_eq!(downcasts(), on_kernel_threads(), "only there is it no crowd");
                end()
            })
        })
    };
    let first: Vec<_> = (0..jobs).map(|_| member(false)).collect();
    eventually("the first have gathered", || runtime.handle().metrics().stacks >= jobs);
    let last: Vec<_> = (0..100).map(|_| member(true)).collect();
    try_join_all(first).blocking_get().unwrap();
    meanwhile();
    room.count_down();
    last.into_iter().map(|job| job.join().unwrap().unwrap()).collect()
}

#[test]
fn a_job_that_runs_right_after_the_last_of_a_crowd_can_downcast() {
    passes_in_child(|| {
        let runtime = one_worker();
        let followers = outlast_a_crowd(&runtime, || {}, || fiber::spawn(downcasts));
        assert!(followers.into_iter().all(|job| job.join().unwrap()));
    });
}

#[test]
fn idle_carriers_of_another_size_are_no_crowd() {
    passes_in_child(|| {
        subscribe();
        let runtime = Runtime::builder().prewarm(crowd(4000)).build().unwrap();
        let job = fiber::Builder::new().stack_size(1 << 20).spawn_on(runtime.handle(), downcasts);
        assert!(job.unwrap().join().unwrap());
    });
}

#[test]
fn jobs_can_downcast_when_only_the_carriers_of_the_last_of_a_crowd_are_left() {
    passes_in_child(|| {
        let runtime = one_worker();
        let are_released = || runtime.handle().metrics().stacks <= 150;
        outlast_a_crowd(&runtime, || eventually("the others were released", are_released), || {});
        let all = Arc::new(Latch::new(100));
        let member = |all: Arc<Latch>| {
            runtime.spawn_fiber(move || {
                all.count_down();
                all.wait();
                downcasts()
            })
        };
        let verdicts = try_join_all(vec![all; 100].into_iter().map(member)).blocking_get();
        assert_eq!(verdicts.unwrap(), [true; 100]);
    });
}
