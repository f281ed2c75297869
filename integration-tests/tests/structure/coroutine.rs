use std::cell::Cell;
use std::time::Duration;

use fiber_bridge::fiber::{Coroutine, Resumed};
use fiber_bridge::{BlockingGet, Promise, Runtime, channel, fiber, fiber_local, test};
use integration_tests::probe::on_kernel_threads;
use integration_tests::{DEADLINE, eventually, on_every_host, passes_in_child, process};

use crate::{Drops, panic_message};

fn count_to(end: u32) -> Coroutine<(), u32> {
    Coroutine::new(move |yielder, ()| (0..end).for_each(|n| yielder.suspend(n)))
}

on_every_host! {
    fn values_pass_both_ways() {
        let mut joiner = Coroutine::new(|yielder, first: String| {
            let second: String = yielder.suspend(first.len());
            first + &second
        });
        assert_eq!(joiner.resume("ab".into()), Resumed::Yielded(2));
        assert!(!joiner.is_finished());
        assert_eq!(joiner.resume("c".into()), Resumed::Returned("abc".to_owned()));
        assert!(joiner.is_finished());
        assert!(panic_message(|| joiner.resume("d".into())).contains("after it had ended"));
    }

    fn coroutines_nest_and_block() {
        fn chain(depth: u32) -> Coroutine<(), u32> {
            Coroutine::new(move |yielder, ()| {
                let inner = if depth == 0 { count_to(3) } else { chain(depth - 1) };
                for n in inner {
                    fiber::sleep(Duration::from_micros(1));
                    yielder.suspend(n + 1);
                }
            })
        }
        assert_eq!(chain(9).collect::<Vec<_>>(), [10, 11, 12]);
    }

    fn a_drop_unwinds_the_body_and_its_destructors_may_wait() {
        struct Slow;
        impl Drop for Slow {
            fn drop(&mut self) {
                fiber::shield(|| fiber::sleep(Duration::from_millis(1)));
            }
        }
        let drops = Drops::default();
        let holding = |guard| {
            Coroutine::new(move |yielder, ()| {
                let _held = (Slow, guard);
                yielder.suspend(());
                unreachable!();
            })
        };
        drop(holding(drops.guard()));
        let mut started: Coroutine<(), ()> = holding(drops.guard());
        started.resume(());
        assert_eq!(drops.count(), 1);
        drop(started);
        assert_eq!(drops.count(), 2);
    }

    fn a_panic_reaches_the_resumer() {
        let mut broken = Coroutine::<(), ()>::new(|_, ()| panic!("inside"));
        assert_eq!(panic_message(|| broken.resume(())), "inside");
        assert_eq!(broken.next(), None);
    }

    fn a_timeout_reaches_a_blocked_body() {
        let mut stuck = Coroutine::<(), ()>::new(|_, ()| fiber::sleep(Duration::MAX));
        assert_eq!(fiber::timeout(Duration::from_millis(1), || stuck.next()), Err(fiber::Elapsed));
        assert!(stuck.is_finished());
    }

    fn reset_starts_a_new_body() {
        let mut reused = count_to(5);
        assert_eq!(reused.next(), Some(0));
        reused.reset(|yielder, ()| yielder.suspend(70));
        assert_eq!(reused.collect::<Vec<_>>(), [70]);
    }
}

#[test]
fn a_cancelled_caller_can_still_use_one_that_does_not_block() {
    test::run(|| {
        let (ready, is_ready) = Promise::pair();
        let caller = fiber::spawn(|| {
            ready.set_value(());
            fiber::try_block_on(std::future::pending::<()>()).unwrap_err();
            count_to(1000).sum::<u32>()
        });
        is_ready.blocking_get().unwrap();
        caller.cancel();
        assert_eq!(caller.join().unwrap(), 499_500);
    });
}

#[test]
fn it_keeps_its_locals_when_another_fiber_resumes_it() {
    fiber_local!(static MARK: Cell<u32> = Cell::new(0));
    test::run(|| {
        let mut marked = Coroutine::new(|yielder, ()| {
            MARK.with(|mark| {
                mark.set(5);
                yielder.suspend(0);
                yielder.suspend(mark.get());
            })
        });
        marked = fiber::spawn(move || marked.next().map(|_| marked)).join().unwrap().unwrap();
        assert_eq!((marked.next(), MARK.get()), (Some(5), 0));
    });
}

#[test]
fn a_body_that_is_always_ready_lets_other_jobs_run() {
    test::run_with(Runtime::builder().workers(1), DEADLINE, || {
        let (sender, receiver) = channel::unbounded();
        let mut busy = Coroutine::new(move |yielder, ()| {
            loop {
                sender.send(()).unwrap();
                yielder.suspend(receiver.recv());
            }
        });
        let other = fiber::spawn(|| ());
        assert!(busy.by_ref().take(10_000).any(|_: Result<(), _>| other.is_finished()));
    });
}

#[test]
fn it_needs_no_runtime_and_reuses_its_stack() {
    passes_in_child(|| {
        assert_eq!(count_to(2).count(), 2);
        let threads = 2 + usize::from(on_kernel_threads());
        eventually("the threads of the start-up had gone", || process::threads() <= threads);
        let before = (process::threads(), process::mappings(), process::descriptors());
        (0..1000).for_each(|_| assert_eq!(count_to(2).count(), 2));
        assert_eq!((process::threads(), process::mappings(), process::descriptors()), before);
    });
}

#[test]
fn one_that_cannot_unwind_is_leaked_with_a_warning() {
    let stderr = passes_in_child(|| {
        let mut stubborn = Coroutine::new(|yielder, ()| fiber::no_unwind(|| yielder.suspend(1)));
        assert_eq!(stubborn.next(), Some(1));
    });
    assert!(stderr.contains("is leaked with its stack: it is a coroutine"), "{stderr}");
}

#[test]
fn a_bad_stack_size_is_named() {
    let error = Coroutine::<(), ()>::with_stack_size(1, |_, ()| ()).unwrap_err();
    assert!(error.to_string().contains("stack_size"), "{error}");
    let size = |_: &_, ()| fiber::stack_use().unwrap().size;
    let mut sized = Coroutine::<(), (), _>::with_stack_size(64 << 10, size).unwrap();
    assert_eq!(sized.resume(()), Resumed::Returned(64 << 10));
}
