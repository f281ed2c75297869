//! `JoinSet`.

use std::future::pending;
use std::time::Duration;

use fiber_bridge::{JoinSet, Promise, fiber, task};
use integration_tests::on_every_host;
use integration_tests::probe::{Count, wait_forever};

on_every_host! {
    fn results_come_in_the_order_of_ending() {
        let (mut set, mut gates) = (JoinSet::new(), Vec::new());
        for index in 0..6 {
            let (gate, opened) = Promise::<usize>::pair();
            let id = match index % 3 {
                0 => set.spawn(async { opened.await.unwrap() }),
                1 => set.spawn_fiber(|| fiber::block_on(opened).unwrap()),
                _ => set.spawn_blocking(|| fiber::block_on(opened).unwrap()),
            };
            gates.push((index, id, gate));
        }
        for (index, id, gate) in gates.into_iter().rev() {
            assert!(set.try_join_next().is_none());
            assert_eq!(set.len(), index + 1);
            gate.set_value(index);
            let (ended, result) = set.join_next_with_id().unwrap();
            assert_eq!((ended, result.unwrap()), (id, index));
        }
        assert!(set.join_next().is_none());
    }

    fn a_drop_cancels_and_a_shutdown_also_waits() {
        let (promise, broken) = Promise::<()>::pair();
        let mut set = JoinSet::new();
        set.spawn_fiber(move || {
            let _held = promise;
            wait_forever();
        });
        drop(set);
        assert!(fiber::block_on(broken).is_err());

        let (mut set, drops) = (JoinSet::new(), Count::new());
        for token in [drops.token(), drops.token()] {
            set.spawn_fiber(move || {
                let _held = token;
                wait_forever();
            });
        }
        set.shutdown();
        assert_eq!((drops.get(), set.len()), (2, 0));
    }

    fn an_interrupted_wait_loses_no_result() {
        let ((gate, opened), mut set) = (Promise::<u8>::pair(), JoinSet::new());
        set.spawn(async { opened.await.unwrap() });
        assert!(fiber::timeout(Duration::from_millis(2), || set.join_next()).is_err());
        gate.set_value(7);
        assert_eq!(set.join_next().unwrap().unwrap(), 7);
    }

    fn detached_members_go_on_and_are_not_reported() {
        let ((gate, opened), (answer, answered)) = (Promise::pair(), Promise::<u8>::pair());
        let mut set = JoinSet::new();
        set.spawn(async { answer.set_value(opened.await.unwrap()) });
        set.detach_all();
        set.spawn(pending());
        gate.set_value(7);
        assert_eq!(fiber::block_on(answered).unwrap(), 7);
        assert!(set.try_join_next().is_none());
        set.cancel_all();
        assert!(set.join_next().unwrap().unwrap_err().is_cancelled());
    }

    fn a_panic_is_a_result_and_ends_join_all() {
        let mut set = JoinSet::<()>::new();
        set.spawn_fiber(|| panic!("first"));
        assert!(set.join_next().unwrap().unwrap_err().is_panic());
        set.spawn(pending());
        set.spawn_fiber(|| panic!("second"));
        assert_eq!(crate::panic_message(|| set.join_all()), "second");
    }
}

#[test]
fn a_tokio_task_joins_each_of_a_crowd_once() {
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let set: JoinSet<_> = (0..50_000).map(|index| task::spawn(async move { index })).collect();
    let joiner = tokio.spawn(set.join_all_async());
    let mut values = integration_tests::with_deadline(move || tokio.block_on(joiner).unwrap());
    values.sort_unstable();
    assert!(values.into_iter().eq(0..50_000));
}
