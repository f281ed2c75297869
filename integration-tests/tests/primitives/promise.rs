//! What is made of promises, and how a producer learns that nobody waits.

use std::sync::Arc;
use std::thread;

use fiber_bridge::promise::{self, when_all, when_any};
use fiber_bridge::{BlockingGet, BrokenPromise, Promise, Runtime, channel, fiber, task};
use futures::future::FusedFuture;
use integration_tests::{DEADLINE, with_deadline};

use crate::callers::{Callers, MOMENT, let_others_run, on_one_worker};
use crate::stepped::Stepped;

fn pairs<T>(count: usize) -> (Vec<Promise<T>>, Vec<promise::Future<T>>) {
    (0..count).map(|_| Promise::pair()).unzip()
}

#[test]
fn when_all_keeps_the_order_and_outwaits_a_broken_promise() {
    // The futures crate has another method for long lists.
    for count in [3, 100] {
        let (mut promises, futures) = pairs(count);
        let mut all = Stepped::waiting(when_all(futures));
        drop(promises.pop());
        while let Some(promise) = promises.pop() {
            assert!(all.poll().is_none());
            promise.set_value(promises.len());
        }
        assert!(all.finish().into_iter().eq((0..count - 1).map(Ok).chain([Err(BrokenPromise)])));
    }
}

#[test]
fn when_all_takes_tuples_of_any_futures() {
    with_deadline(|| {
        assert_eq!(when_all((async { 1 },)).blocking_get(), (1,));
        let all = when_all((promise::ready("a"), async { 2 }, fiber::spawn(|| 3.0)));
        let (a, b, c) = task::spawn(all).join().unwrap();
        assert_eq!((a, b, c.unwrap()), (Ok("a"), 2, 3.0));
    });
}

#[test]
fn nothing_at_all_is_ready_at_once() {
    assert_eq!(Stepped::new(when_all(pairs::<u8>(0).1)).poll(), Some(vec![]));
    assert!(Stepped::new(when_any(pairs::<u8>(0).1)).poll().unwrap().is_none());
}

#[test]
fn when_any_gives_the_index_and_the_rest_in_order() {
    let (mut promises, futures) = pairs(4);
    let any = Stepped::waiting(when_any(futures));
    promises.remove(2).set_value('c');
    promises.remove(1).set_value('b');
    let (index, first, rest) = any.finish().unwrap();
    assert_eq!((index, first), (1, Ok('b')));
    promises.into_iter().zip(['a', 'd']).for_each(|(promise, value)| promise.set_value(value));
    assert_eq!(when_all(rest).blocking_get(), ['a', 'c', 'd'].map(Ok));
}

#[test]
fn when_any_over_receives_takes_one_message() {
    let channels = [(); 3].map(|()| channel::unbounded());
    let any = Stepped::waiting(when_any(channels.iter().map(|(_, it)| it.recv_async())));
    channels[1..].iter().for_each(|(sender, _)| sender.send(()).unwrap());
    assert_eq!(any.finish().unwrap().0, 1);
    assert_eq!(channels.map(|(_, receiver)| receiver.len()), [0, 0, 1]);
}

#[test]
fn a_continuation_runs_in_a_fiber_of_its_own_and_may_block() {
    for set_first in [false, true] {
        on_one_worker(move || {
            let (promise, future) = Promise::pair();
            let (started, starts) = channel::unbounded();
            let mut promise = Some(promise);
            let mut set = || promise.take().map(|promise| promise.set_value(20));
            set_first.then(&mut set);
            let next = future.then_fiber(move |value| {
                started.try_send((fiber::is_fiber(), fiber::current().id())).unwrap();
                fiber::sleep(MOMENT);
                value.unwrap() + 1
            });
            if !set_first {
                let_others_run();
            }
            set();
            assert!(starts.is_empty(), "it ran inside then_fiber or set_value");
            assert_eq!(next.then_fiber(|value| value.unwrap() * 2).blocking_get(), Ok(42));
            let (in_fiber, id) = starts.recv().unwrap();
            assert!(in_fiber && id != fiber::current().id());
        });
    }
}

#[test]
fn a_continuation_is_told_of_a_broken_promise_and_breaks_its_own_by_panicking() {
    with_deadline(|| {
        let broken = pairs::<u8>(1).1.remove(0);
        assert_eq!(broken.then_fiber(|it| it).blocking_get(), Ok(Err(BrokenPromise)));
        let panicked = promise::ready(()).then_fiber(|_| -> u8 { panic!("on purpose") });
        assert_eq!(panicked.blocking_get(), Err(BrokenPromise));
    });
}

#[test]
fn a_continuation_runs_unwatched_but_not_past_a_shutdown() {
    with_deadline(|| {
        let (ran, has_run) = Promise::pair();
        drop(promise::ready(7).then_fiber(|value| ran.set_value(value)));
        assert_eq!(has_run.blocking_get(), Ok(Ok(7)));

        let runtime = Runtime::new().unwrap();
        let (promise, future) = Promise::<()>::pair();
        let next = runtime.spawn_fiber(|| future.then_fiber(drop)).join().unwrap();
        assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
        assert_eq!(next.blocking_get(), Err(BrokenPromise));
        assert!(promise.is_abandoned());
    });
}

#[test]
fn every_kind_of_caller_gets_a_shared_value() {
    with_deadline(|| {
        let (promise, future) = Promise::pair();
        let shared = future.shared();
        let mut callers = Callers::new();
        callers.start(&shared, BlockingGet::blocking_get, |future| future);
        promise.set_value(7);
        assert_eq!(callers.join(), [Ok(7); 4]);
        assert_eq!(shared.blocking_get(), Ok(7));
    });
}

#[test]
fn a_promise_is_abandoned_by_its_last_reader() {
    let (mut promise, future) = Promise::pair();
    let first = future.shared();
    let second = Stepped::waiting(first.clone());
    let abandoned = Stepped::waiting(promise.wait_abandoned_async());
    drop(first);
    assert!(!abandoned.is_woken());
    drop(second);
    abandoned.finish();

    let value = Arc::new(());
    promise.set_value(value.clone());
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn cancelling_the_reader_releases_a_producer_on_a_thread() {
    with_deadline(|| {
        let (mut promise, future) = Promise::<()>::pair();
        let producer = thread::spawn(move || promise.wait_abandoned());
        fiber::spawn(|| future.blocking_get()).cancel();
        producer.join().unwrap();
    });
}

#[test]
fn an_unread_value_goes_with_the_future() {
    let value = Arc::new(());
    let future = promise::ready(value.clone());
    assert!(future.is_ready() && !future.is_terminated());
    drop(future);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
#[should_panic = "has given its outcome already"]
fn a_second_outcome_is_refused_and_not_made_up() {
    let mut future = promise::ready(7);
    assert_eq!((&mut future).blocking_get(), Ok(7));
    assert!(future.is_terminated());
    let _ = future.blocking_get();
}
