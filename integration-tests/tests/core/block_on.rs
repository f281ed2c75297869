//! `fiber::block_on`, wherever it is called.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, task, time};
use futures::future::{join, join_all};
use integration_tests::probe::{Count, on_drop, on_kernel_threads, runtime};
use integration_tests::{Host, eventually, on_every_host, passes_in_child, process, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);

/// Ends only if the waker of its first poll gets it polled again. It ignores other polls.
fn woken_from_a_thread() -> impl Future<Output = ()> {
    let mut woken = None;
    poll_fn(move |cx| {
        let woken = woken.get_or_insert_with(|| {
            let woken = Arc::new(AtomicBool::new(false));
            let (flag, waker) = (woken.clone(), cx.waker().clone());
            thread::spawn(move || {
                flag.store(true, SeqCst);
                waker.wake();
            });
            woken
        });
        if woken.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    })
}

fn own_waker() -> Waker {
    fiber::block_on(poll_fn(|cx| Poll::Ready(cx.waker().clone())))
}

on_every_host! {
    fn a_future_is_polled_once_for_each_wake_up() {
        let polls = Count::new();
        fiber::block_on(polls.polls(async {
            for _ in 0..10 {
                task::yield_now().await;
            }
        }));
        assert_eq!(polls.get(), 11);
    }

    fn a_future_may_borrow() {
        let mut text = String::from("a");
        fiber::block_on(async {
            woken_from_a_thread().await;
            text.push('b');
        });
        assert_eq!(text, "ab");
    }

    /// At each level a sibling is woken while the level below is waiting.
    fn calls_nest_deeply() {
        fn depth(levels: u32) -> u32 {
            let Some(below) = levels.checked_sub(1) else {
                fiber::sleep(MOMENT);
                return 0;
            };
            fiber::block_on(join(woken_from_a_thread(), async { depth(below) + 1 })).1
        }
        assert_eq!(depth(100), 100);
    }

    fn an_inner_wait_leaves_the_outer_its_wake_up() {
        fn level(levels: u32) {
            let mut polls = 0;
            fiber::block_on(poll_fn(|cx| {
                polls += 1;
                if polls > 1 {
                    return Poll::Ready(());
                }
                cx.waker().wake_by_ref();
                levels.checked_sub(1).map_or_else(|| fiber::sleep(MOMENT), level);
                Poll::Pending
            }));
        }
        level(5);
    }

    fn an_outer_wake_up_does_not_poll_the_inner_future() {
        let polls = Count::new();
        fiber::block_on(poll_fn(|outer| {
            let (promise, future) = Promise::pair();
            let (outer, polled) = (outer.waker().clone(), polls.clone());
            thread::spawn(move || {
                polled.reaches(1);
                (0..100).for_each(|_| outer.wake_by_ref());
                promise.set_value(());
            });
            fiber::block_on(polls.polls(future)).unwrap();
            Poll::Ready(())
        }));
        assert!(polls.get() <= 2, "{} polls", polls.get());
    }

    fn the_waker_of_a_past_wait_ends_no_later_one() {
        let (stale, (promise, future)) = (own_waker(), Promise::pair());
        thread::spawn(move || {
            (0..1000).for_each(|_| stale.wake_by_ref());
            promise.set_value(7);
        });
        assert_eq!(future.blocking_get(), Ok(7));
    }

    fn hosted_futures_nest() {
        fn depth(levels: u32) -> u32 {
            fiber::block_on(woken_from_a_thread());
            match levels.checked_sub(1) {
                None => 0,
                Some(n) if n % 2 == 0 => fiber::run(move || depth(n) + 1).blocking_get(),
                Some(n) => fiber::host(async move { depth(n) + 1 }).blocking_get(),
            }
        }
        assert_eq!(depth(30), 30);
    }

    fn another_executor_inside_is_not_starved_of_budget() {
        smol::future::block_on(async {
            for _ in 0..2000 {
                time::sleep(Duration::ZERO).await;
            }
        });
    }
}

#[test]
fn a_waker_is_harmless_after_its_job_and_runtime_have_gone() {
    for host in [Host::Fiber, Host::Task, Host::Caller, Host::Tokio, Host::Thread] {
        let waker = host.run(own_waker);
        waker.wake_by_ref();
        let clone = waker.clone();
        waker.wake();
        clone.wake();
    }
}

#[test]
fn a_wait_leaves_the_task_its_own_wake_up() {
    with_deadline(|| {
        let (runtime, polls) = (runtime(2), Count::new());
        let seen = polls.clone();
        let task = runtime.spawn(polls.polls(poll_fn(move |cx| {
            if seen.get() > 1 {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            fiber::sleep(MOMENT);
            Poll::Pending
        })));
        task.join().unwrap();
        assert_eq!(polls.get(), 2);
    });
}

#[test]
fn two_thousand_tasks_wait_at_once_on_one_thread() {
    passes_in_child(|| {
        let (runtime, inside) = (runtime(1), Count::new());
        let threads = process::threads();
        let start = |_| {
            let ((promise, future), inside) = (Promise::pair(), inside.clone());
            let task = runtime.spawn(async move {
                inside.bump();
                fiber::block_on(future).unwrap()
            });
            (promise, task)
        };
        let (promises, tasks): (Vec<_>, Vec<_>) = (0..2000).map(start).unzip();
        inside.reaches(2000);
        let carriers = || usize::from(on_kernel_threads()) * runtime.handle().metrics().stacks;
        eventually("there was no other thread", || process::threads() == threads + carriers());
        promises.into_iter().zip(0..).for_each(|(promise, n)| promise.set_value(n));
        assert!(join_all(tasks).blocking_get().into_iter().map(Result::unwrap).eq(0..2000));
    });
}

#[test]
fn jobs_that_never_block_share_one_stack() {
    passes_in_child(|| {
        let runtime = runtime(1);
        let fibers = (0..1000).map(|_| runtime.spawn_fiber(|| ()));
        let sleepers = (0..1000).map(|_| runtime.spawn(async { time::sleep(MOMENT).await }));
        join_all(fibers.chain(sleepers)).blocking_get().into_iter().for_each(Result::unwrap);
        // On a busy machine a worker may sleep on a lock. The thread that replaces it takes a stack too.
        let metrics = || runtime.handle().metrics();
        let stacks = metrics().stacks as u64;
        eventually("each stack but one is due to a hand-over", || {
            (1..=1 + metrics().hand_overs).contains(&stacks)
        });
    });
}

#[test]
fn a_thread_waits_on_through_stray_unparks() {
    with_deadline(|| {
        let ((promise, future), polls) = (Promise::pair(), Count::new());
        let (waiter, polled) = (thread::current(), polls.clone());
        thread::spawn(move || {
            polled.reaches(1);
            (0..1000).for_each(|_| waiter.unpark());
            promise.set_value(7);
        });
        assert_eq!(polls.polls(future).blocking_get(), Ok(7));
        assert!(polls.get() <= 2, "{} polls", polls.get());
    });
}

#[test]
fn a_thread_local_destructor_may_wait() {
    use std::any::Any;
    use std::cell::Cell;
    thread_local!(static LAST: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) });

    fn wait_in_every_way() {
        fiber::sleep(MOMENT);
        fiber::run(|| fiber::sleep(MOMENT)).blocking_get();
        fiber::spawn(|| ()).join().unwrap();
        let runtime = Runtime::builder().workers(1).use_caller(true).build().unwrap();
        runtime.block_on(async { fiber::sleep(MOMENT) });
    }
    passes_in_child(|| {
        let done = Count::new();
        let counted = done.clone();
        let thread = thread::spawn(move || {
            // Set first, so that it is destroyed after the library's own.
            LAST.set(Some(Box::new(on_drop(move || {
                wait_in_every_way();
                counted.bump();
            }))));
            wait_in_every_way();
        });
        thread.join().unwrap();
        assert_eq!(done.get(), 1);
    });
}
