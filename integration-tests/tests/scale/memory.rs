//! Stack memory comes back after a burst.

use std::hint::black_box;

use fiber_bridge::fiber::Coroutine;
use fiber_bridge::{BlockingGet, Promise};
use integration_tests::probe::{Count, crowd, runtime};
use integration_tests::{eventually, passes_in_child, process};

const COROUTINES: usize = 2000;
const DIRTIED: usize = 100 << 10;
const KEPT: usize = 64 << 20;

#[inline(never)]
fn dirty() {
    black_box(&mut [1_u8; DIRTIED]);
}

#[test]
fn after_fibers_have_ended() {
    passes_in_child(|| {
        let (runtime, before, dirtied) = (runtime(2), process::memory(), Count::new());
        let count = crowd(10_000);
        let (open, gate) = Promise::<()>::pair();
        let gate = gate.shared();
        let start = |_| {
            let (gate, token) = (gate.clone(), dirtied.token());
            runtime.spawn_fiber(|| {
                // Live across the wait, so that no trimming can give it back.
                let mut held = [1_u8; DIRTIED];
                black_box(&mut held);
                drop(token);
                gate.blocking_get().unwrap();
                black_box(&held);
            })
        };
        let fibers: Vec<_> = (0..count).map(start).collect();
        dirtied.reaches(count);
        assert!(process::memory() > count * DIRTIED);
        open.set_value(());
        fibers.into_iter().for_each(|fiber| fiber.join().unwrap());
        eventually("the memory came back", || process::memory() < before + KEPT);
    });
}

#[test]
fn after_coroutines_have_ended_with_no_runtime() {
    passes_in_child(|| {
        let before = process::memory();
        let start = |_| {
            let mut coroutine = Coroutine::new(|yielder, ()| {
                dirty();
                yielder.suspend(());
            });
            assert_eq!(coroutine.next(), Some(()));
            coroutine
        };
        let coroutines: Vec<_> = (0..COROUTINES).map(start).collect();
        assert!(process::memory() > COROUTINES * DIRTIED);
        assert_eq!(coroutines.into_iter().flatten().count(), 0);
        eventually("the memory came back", || process::memory() < before + KEPT);
    });
}
