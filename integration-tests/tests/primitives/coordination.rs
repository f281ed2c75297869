//! `Barrier`, `Latch`, `WaitGroup` and `OnceLock`.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fiber_bridge::fiber;
use fiber_bridge::sync::{Barrier, Latch, OnceLock, WaitGroup};
use integration_tests::{DEADLINE, with_deadline};

use crate::callers::{Callers, MOMENT, on_one_worker};
use crate::stepped::{Stepped, before_anything_lapses};

#[test]
fn a_barrier_has_one_leader_a_round() {
    const ROUNDS: usize = 200;
    with_deadline(|| {
        let mut callers = Callers::new();
        callers.start(
            &Arc::new(Barrier::new(Callers::<usize>::KINDS)),
            |barrier| (0..ROUNDS).filter(|_| barrier.wait().is_leader()).count(),
            |barrier| async move {
                let mut led = 0;
                for _ in 0..ROUNDS {
                    led += usize::from(barrier.wait_async().await.is_leader());
                }
                led
            },
        );
        assert_eq!(callers.join().iter().sum::<usize>(), ROUNDS);
    });
}

#[test]
fn a_party_that_gives_up_has_not_arrived() {
    let barrier = Barrier::new(2);
    drop(Stepped::waiting(barrier.wait_async()));
    assert!(barrier.wait_for(MOMENT).is_none());
    assert!(barrier.try_wait().is_none());

    let first = Stepped::waiting(barrier.wait_async());
    assert!(barrier.try_wait().unwrap().is_leader());
    // Dropping a party of the round that is over does not disturb the next.
    let next = Stepped::waiting(barrier.wait_async());
    drop(first);
    assert!(barrier.wait_until(Instant::now()).unwrap().is_leader());
    assert!(!next.finish().is_leader());
}

#[test]
fn a_latch_opens_for_all_and_stays_open() {
    let latch = Latch::new(2);
    let waiters = [(); 3].map(|()| Stepped::waiting(latch.wait_async()));
    latch.count_down();
    assert!(!latch.wait_for(MOMENT) && !waiters[0].is_woken());
    latch.count_down();
    latch.count_down();
    waiters.into_iter().for_each(Stepped::finish);
    assert!(latch.try_wait() && latch.wait_until(Instant::now()));
}

#[test]
fn a_wait_group_waits_for_members_however_they_end() {
    on_one_worker(|| {
        let group = WaitGroup::new();
        let member = group.clone();
        let job = fiber::spawn(move || {
            let _member = member;
            fiber::block_on(pending::<()>());
        });
        let group = group.wait_for(MOMENT).unwrap_err();
        assert!(!group.try_wait());
        let other = Stepped::waiting(group.clone().wait_async());
        job.cancel();
        group.wait_for(DEADLINE).unwrap();
        other.finish();
    });
}

#[test]
fn the_next_initialiser_runs_if_one_is_dropped_or_fails() {
    before_anything_lapses(|| {
        let cell = OnceLock::new();
        let stuck = Stepped::waiting(cell.get_or_init_async(pending));
        let failing = Stepped::waiting(cell.get_or_try_init_async(|| async { Err("no") }));
        let working = Stepped::waiting(cell.get_or_init_async(|| async { 1 }));
        let late = Stepped::waiting(cell.set_async(2));
        let watcher = Stepped::waiting(cell.wait_async());
        assert_eq!(cell.wait_for(Duration::ZERO), None);

        drop(stuck);
        assert_eq!(failing.finish(), Err("no"));
        assert_eq!(working.finish(), &1);
        assert_eq!(late.finish(), Err(2));
        assert_eq!(watcher.finish(), &1);
    });
}

#[test]
fn an_initialiser_may_wait_while_fibers_of_its_worker_queue_up() {
    on_one_worker(|| {
        let cell = Arc::new(OnceLock::new());
        let jobs = [1, 2, 3].map(|number| {
            let cell = cell.clone();
            fiber::spawn(move || {
                *cell.get_or_init(|| {
                    fiber::sleep(MOMENT);
                    number
                })
            })
        });
        assert_eq!(jobs.map(|job| job.join().unwrap()), [*cell.wait(); 3]);

        let mut cell = Arc::into_inner(cell).unwrap();
        assert!(cell.take().is_some());
        assert_eq!(cell.wait_until(Instant::now()), None);
    });
}
