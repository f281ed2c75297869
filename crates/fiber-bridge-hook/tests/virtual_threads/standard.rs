//! std's threads.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use fiber_bridge::{Handle, fiber, fiber_local};
use fiber_bridge_hook::virtual_threads::{disable, enable};
use integration_tests::probe::{crowd, on_drop};
use integration_tests::{in_child, passes_in_child, process, progresses_until};

use crate::{are_virtual, assert_few_kernel_threads, enabled};

fn on_thread<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    thread::spawn(body).join().unwrap()
}

#[test]
fn the_setting_nests_and_passes_to_new_threads() {
    let child = || on_thread(fiber::is_fiber);
    assert_eq!(enabled(move || on_thread(child)), are_virtual());
    assert!(!enabled(move || on_thread(move || disable(|| on_thread(child)))));
    assert_eq!(enabled(move || disable(|| enable(child))), are_virtual());
    assert_eq!(fiber::spawn(move || enable(child)).join().unwrap(), are_virtual());
    assert!(std::panic::catch_unwind(|| enable(|| panic!("it is put back"))).is_err());
    assert!(!child());
}

#[test]
fn scoped_threads_borrow_and_panics_reach_the_joiner() {
    enabled(|| {
        let mut numbers = [1; 100];
        thread::scope(|scope| numbers.iter_mut().for_each(|it| _ = scope.spawn(|| *it += 1)));
        assert_eq!(numbers, [2; 100]);
        let panic = thread::spawn(|| std::panic::panic_any(7)).join().unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&7));
    });
}

#[test]
fn locals_are_fresh_and_destroyed_before_the_join_ends() {
    type Guards = RefCell<Vec<Box<dyn std::any::Any>>>;
    thread_local!(static OF_THREAD: Guards = Guards::default());
    fiber_local!(static OF_FIBER: Guards = Guards::default());
    fiber_local!(inherit static INHERITED: Cell<u8> = Cell::new(0));

    enabled(|| {
        let destroyed = Arc::new(AtomicUsize::new(0));
        INHERITED.set(1);
        for round in 1..=100 {
            let count = destroyed.clone();
            let slowly =
                move || (thread::sleep(Duration::from_micros(1)), count.fetch_add(1, SeqCst)).0;
            on_thread(move || {
                let add = |guards: &Guards| {
                    assert!(guards.replace(vec![Box::new(on_drop(slowly.clone()))]).is_empty());
                };
                OF_THREAD.with(add);
                OF_FIBER.with(add);
                assert_eq!(INHERITED.get(), 0);
            });
            assert_eq!(destroyed.load(SeqCst), 2 * round);
        }
    });
}

#[test]
fn a_crowd_waits_on_few_kernel_threads_and_gives_its_memory_back() {
    passes_in_child(|| {
        let count = crowd(5000);
        let barrier = Arc::new(Barrier::new(count + 1));
        let start = |index| {
            let barrier = barrier.clone();
            enable(|| thread::spawn(move || (barrier.wait(), barrier.wait(), index).2))
        };
        let threads: Vec<_> = (0..count).map(start).collect();
        barrier.wait();
        assert_few_kernel_threads();
        barrier.wait();
        // Half are joined, and half detached.
        let joined = threads.into_iter().step_by(2).map(|thread| thread.join().unwrap());
        assert!(joined.eq((0..count).step_by(2)));
        let stacks = || Handle::current().metrics().stacks;
        progresses_until("the stacks were released", stacks, |left| left < 20);
    });
}

#[test]
fn threads_that_come_and_go_do_not_pile_up() {
    passes_in_child(|| {
        let mut most = 0;
        for round in 0..crowd(10_000) {
            enable(|| on_thread(|| vec![0_u8; 100].len()));
            if round % 100 == 0 {
                most = most.max(Handle::current().metrics().stacks);
            }
        }
        assert!(most < 2000, "{most} stacks");
    });
}

#[test]
fn a_kernel_thread_that_was_given_away_exits_with_its_owner() {
    passes_in_child(|| {
        // SAFETY: the call has no preconditions.
        let lower_priority = || unsafe { libc::nice(1) };
        let expected = on_thread(lower_priority);
        (0..100).for_each(|_| assert_eq!(enable(|| on_thread(lower_priority)), expected));
        let cores = thread::available_parallelism().unwrap().get();
        progresses_until("the threads exited", process::threads, |left| left < 12 + cores);
    });
}

#[test]
fn a_real_thread_is_joined_by_virtual_ones() {
    enabled(|| {
        let (go, gate) = mpsc::channel::<u8>();
        let real = disable(|| thread::spawn(move || gate.recv().unwrap()));
        let joiner = thread::spawn(move || real.join().unwrap());
        on_thread(move || (thread::sleep(Duration::from_millis(5)), go.send(7).unwrap()));
        assert_eq!(joiner.join().unwrap(), 7);
    });
}

#[test]
fn an_overflow_names_the_thread() {
    #[expect(unconditional_recursion)]
    fn descend(depth: usize) -> usize {
        std::hint::black_box([depth; 100])[0] + descend(depth + 1)
    }
    let output = in_child(|| {
        let builder = thread::Builder::new().name("diver".into()).stack_size(100_000);
        enable(|| builder.spawn(|| descend(0))).unwrap().join().unwrap();
    });
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("overflow") && message.contains("diver"),
        "{message}"
    );
}
