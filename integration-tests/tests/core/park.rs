//! `fiber::current`, `park` and `unpark`.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::runtime::JobKind;
use fiber_bridge::{BlockingGet, fiber, task};
use futures::future::poll_fn;
use integration_tests::probe::Count;
use integration_tests::{on_every_host, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);

/// Parks for a while, and says whether that was cut short.
fn had_a_token() -> bool {
    let start = Instant::now();
    fiber::park_timeout(5 * MOMENT);
    start.elapsed() < 5 * MOMENT
}

on_every_host! {
    fn one_token_is_kept_through_other_waits() {
        let me = fiber::current();
        me.unpark();
        me.unpark();
        fiber::sleep(MOMENT);
        fiber::park();
        assert!(!had_a_token());
    }

    fn only_unpark_ends_it() {
        let (me, host, unparks) = (fiber::current(), thread::current(), Count::new());
        let stale = poll_fn(|cx| std::task::Poll::Ready(cx.waker().clone())).blocking_get();
        let counted = unparks.clone();
        thread::spawn(move || {
            for _ in 0..100 {
                stale.wake_by_ref();
                host.unpark();
                thread::yield_now();
            }
            counted.bump();
            me.unpark();
        });
        fiber::park();
        assert_eq!(unparks.get(), 1);
    }

    fn two_jobs_take_turns() {
        let (me, turns) = (fiber::current(), Count::new());
        let (counted, (send, partner)) = (turns.clone(), fiber_bridge::Promise::pair());
        fiber::spawn(move || {
            send.set_value(fiber::current());
            for _ in 0..200 {
                fiber::park();
                counted.bump();
                me.unpark();
            }
        });
        let partner = partner.blocking_get().unwrap();
        for turn in 1..=200 {
            partner.unpark();
            fiber::park();
            assert_eq!(turns.get(), turn);
        }
        partner.unpark();
    }

    fn a_job_keeps_its_identity() {
        let id = fiber::current().id();
        fiber::sleep(MOMENT);
        assert_eq!(fiber::block_on(async { fiber::current().id() }), id);
        assert_ne!(fiber::run(|| fiber::current().id()).blocking_get(), id);
    }
}

#[test]
fn current_names_each_kind_of_job() {
    with_deadline(|| {
        let who = || (fiber::current(), fiber::is_fiber());
        let named = fiber::Builder::new().name("mill").spawn(who).unwrap();
        let jobs = [named, task::spawn(async move { who() }), task::spawn_blocking(who)];
        let expected = [
            (JobKind::Fiber, Some("mill"), true),
            (JobKind::Task, None, true),
            (JobKind::Blocking, None, false),
        ];
        for (job, expected) in jobs.into_iter().zip(expected) {
            let (id, (me, suspends)) = (job.id(), job.join().unwrap());
            assert_eq!((me.id(), (me.kind(), me.name(), suspends)), (id, expected));
        }
        assert_eq!((fiber::current().kind(), fiber::is_fiber()), (JobKind::Thread, false));
    });
}

#[test]
fn ids_are_unique_across_threads() {
    let ids = || (0..3000).map(|_| task::spawn(async {}).id()).collect::<Vec<_>>();
    let threads = [(); 3].map(|()| thread::spawn(ids));
    let ids: HashSet<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    assert_eq!(ids.len(), 9000);
}
