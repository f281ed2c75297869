//! Blocking calls on tokio's threads, outside any fiber.

use std::future::poll_fn;
use std::task::Poll;

use fiber_bridge::{BlockingGet, Runtime, fiber};
use integration_tests::{passes_in_child, with_deadline};
use tokio::task::coop;

use crate::{single_threaded_tokio, tokio};

/// Far more messages than tokio's budget allows one turn.
fn drain_a_queue() -> usize {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    (0..1000).for_each(|message| sender.send(message).unwrap());
    drop(sender);
    std::iter::from_fn(|| fiber::block_on(receiver.recv())).count()
}

fn pending_once() -> impl Future<Output = ()> {
    let mut polled = false;
    poll_fn(move |cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut polled, true) { Poll::Ready(()) } else { Poll::Pending }
    })
}

#[test]
fn tokios_budget_never_hangs_a_wait() {
    with_deadline(|| {
        for tokio in [tokio("a"), single_threaded_tokio()] {
            let in_task = tokio.spawn(async {
                let caller = Runtime::builder().workers(1).use_caller(true).build().unwrap();
                [drain_a_queue(), caller.block_on(async { drain_a_queue() })]
            });
            assert_eq!(tokio.block_on(in_task).unwrap(), [1000; 2]);
            assert_eq!(tokio.block_on(fiber::run(drain_a_queue)), 1000);
        }
    });
}

#[test]
fn the_cure_is_logged_once_for_each_call_site() {
    let stderr = passes_in_child(|| {
        let tokio = tokio("a");
        let task = tokio.spawn(async {
            for _ in 0..3 {
                fiber::block_on(pending_once());
                pending_once().blocking_get();
            }
            assert!(coop::has_budget_remaining());
        });
        tokio.block_on(task).unwrap();
    });
    let warnings: Vec<_> = stderr.lines().filter(|line| line.contains("tokio task")).collect();
    assert_eq!(warnings.len(), 2, "{stderr}");
    assert_ne!(warnings[0], warnings[1]);
    assert!(warnings.iter().all(|line| line.contains(file!()) && line.contains("fiber::spawn")));
}

#[test]
fn nothing_is_logged_where_blocking_is_right() {
    let stderr = passes_in_child(|| {
        let wait = || fiber::block_on(pending_once());
        tokio("a").block_on(async {
            wait();
            fiber::run(wait).await;
            fiber::spawn(wait).await.unwrap();
            tokio::task::spawn_blocking(wait).await.unwrap();
            tokio::spawn(async move { tokio::task::block_in_place(wait) }).await.unwrap();
        });
    });
    assert_eq!(stderr, "");
}
