//! A span stays with the job that entered it.

use std::sync::Once;
use std::time::Duration;

use fiber_bridge::{BlockingGet, Promise, fiber, task};
use futures::FutureExt;
use integration_tests::{on_every_host, with_deadline};
use tracing::{Instrument, Span, info_span};
use tracing_subscriber::Registry;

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
fn a_hosted_fiber_sees_its_hosts_span_and_leaves_none_of_its_own() {
    subscribe();
    let (host, (resume, resumed)) = (info_span!("host"), Promise::pair());
    let again = host.clone();
    let mut hosted = fiber::run(move || {
        let inherited = current();
        let _entered = (again.enter(), info_span!("own").entered());
        resumed.blocking_get().unwrap();
        (inherited, current())
    });
    host.in_scope(|| {
        assert_eq!((&mut hosted).now_or_never(), None);
        assert_eq!(current(), Some("host"));
    });
    assert_eq!(current(), None);
    resume.set_value(());
    assert_eq!(hosted.now_or_never(), Some((Some("host"), Some("own"))));
    assert_eq!(current(), None);
}

#[test]
fn a_cancelled_fiber_leaves_no_span_behind() {
    subscribe();
    let mut hosted = fiber::run(|| info_span!("own").in_scope(|| fiber::sleep(Duration::MAX)));
    assert_eq!((&mut hosted).now_or_never(), None);
    drop(hosted);
    assert_eq!(current(), None);
}
