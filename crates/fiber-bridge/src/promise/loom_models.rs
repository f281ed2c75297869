//! Every interleaving of a promise's two ends. A lost wake-up shows as a deadlock, and a broken
//! rule of ownership as a race on a cell of the slot.

use std::sync::Arc;

use futures::FutureExt;
use loom::future::block_on;
use loom::thread;

use super::{BrokenPromise, Future, Promise};

fn pair<T>() -> (Promise<T>, Future<T>) {
    let (promise, future) = Promise::pair();
    assert!(!future.is_ready(), "the first use makes the atomic");
    (promise, future)
}

#[test]
fn the_reader_is_woken_through_its_latest_waker() {
    for outcome in [Ok(7), Err(BrokenPromise)] {
        loom::model(move || {
            let (promise, mut future) = pair();
            thread::spawn(move || outcome.map(|value| promise.set_value(value)));
            let early = (&mut future).now_or_never();
            assert_eq!(early.unwrap_or_else(|| block_on(future)), outcome);
        });
    }
}

#[test]
fn a_value_that_races_the_readers_drop_is_dropped_once() {
    loom::model(|| {
        let (promise, future) = pair();
        let value = Arc::new(());
        let sent = value.clone();
        let writer = thread::spawn(move || promise.set_value(sent));
        drop(future.now_or_never());
        writer.join().unwrap();
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

#[test]
fn the_writer_learns_that_the_reader_is_gone() {
    loom::model(|| {
        let (mut promise, future) = pair::<()>();
        thread::spawn(move || assert_eq!(future.now_or_never(), None));
        promise.wait_abandoned_async().now_or_never();
        block_on(promise.wait_abandoned_async());
        assert!(promise.is_abandoned());
    });
}

#[test]
fn both_ends_may_watch_and_leave_at_once() {
    loom::model(|| {
        let (mut promise, future) = pair();
        let reader = thread::spawn(move || future.now_or_never());
        promise.wait_abandoned_async().now_or_never();
        promise.set_value(7);
        assert!(matches!(reader.join().unwrap(), None | Some(Ok(7))));
    });
}
