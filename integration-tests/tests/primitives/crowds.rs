//! Thousands of waiters on one primitive, and thousands of futures in one combinator.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fiber_bridge::channel::{self, select_async};
use fiber_bridge::promise::{when_all, when_any};
use fiber_bridge::sync::Mutex;
use fiber_bridge::{BlockingGet, Promise, fiber, task, time};
use futures::StreamExt;
use futures::future::select_all;
use integration_tests::{DEADLINE, on_every_host, with_deadline};

use crate::callers::{let_others_run, on_one_worker};
use crate::stepped::{Stepped, before_anything_lapses};

const CROWD: usize = 3000;

async fn counted<F: Future>(polls: Arc<AtomicUsize>, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| {
        polls.fetch_add(1, Relaxed);
        future.as_mut().poll(cx)
    })
    .await
}

on_every_host! {
    fn when_any_finds_the_last_of_thousands() {
        let sleeps = (1..=CROWD).map(|n| time::sleep(if n < CROWD { DEADLINE } else { Duration::ZERO }));
        let first = when_any(sleeps).blocking_try_get(Duration::ZERO);
        assert_eq!(first.flatten().map(|it| it.0), Some(CROWD - 1));
    }

    fn a_combinator_that_polls_them_all_comes_to_rest_and_ends() {
        let (mut promises, futures): (Vec<_>, Vec<_>) = (0..CROWD).map(|_| Promise::pair()).unzip();
        let mut any = select_all(futures);
        assert!(any.blocking_try_get(Duration::ZERO).is_none());
        promises.pop().unwrap().set_value(());
        assert_eq!(any.blocking_get().1, CROWD - 1);

        let channels = Vec::from_iter((0..CROWD).map(|_| channel::unbounded()));
        channels[CROWD - 1].0.send(()).unwrap();
        assert_eq!(select_all(channels.iter().map(|it| it.1.recv_async())).blocking_get().1, CROWD - 1);
    }
}

#[test]
fn a_combinator_reaches_the_last_of_thousands_of_jobs() {
    on_one_worker(|| {
        // A whole budget, and as many operations as are then refused, is 320.
        for count in [300, 320, 640, CROWD] {
            let (mut promises, jobs): (Vec<_>, Vec<_>) =
                (0..count).map(|_| Promise::pair()).map(|(it, end)| (it, task::spawn(end))).unzip();
            promises.pop().unwrap().set_value(());
            assert_eq!(select_all(jobs).blocking_get().1, count - 1);
        }
    });
}

#[test]
fn nested_when_all_reaches_its_last_future() {
    on_one_worker(|| {
        let sleeps = || when_all((0..30).map(|_| time::sleep(DEADLINE * 2)));
        let (reached, has_reached) = Promise::pair();
        let mut lists: Vec<Pin<Box<dyn Future<Output = Vec<()>>>>> = Vec::new();
        (0..29).for_each(|_| lists.push(Box::pin(sleeps())));
        lists.push(Box::pin(async {
            time::sleep(Duration::ZERO).await;
            vec![reached.set_value(())]
        }));
        drop(fiber::block_on(futures::future::select(has_reached, pin!(when_all(lists)))));
    });
}

#[test]
fn when_any_polls_only_the_futures_that_are_woken() {
    let polls = Arc::new(AtomicUsize::new(0));
    let channels = Vec::from_iter((0..CROWD).map(|_| channel::unbounded()));
    let pairs =
        channels.iter().map(|(_, it)| async { (it.recv_async().await, it.recv_async().await) });
    let mut any = Stepped::waiting(when_any(pairs.map(|it| Box::pin(counted(polls.clone(), it)))));
    for (sender, _) in &channels {
        sender.send(()).unwrap();
        assert!(any.is_woken() && any.poll().is_none());
    }
    assert_eq!(polls.load(Relaxed), 2 * CROWD);
    channels[7].0.send(()).unwrap();
    assert_eq!(any.finish().unwrap().0, 7);
}

#[test]
fn a_message_wakes_only_a_few_of_many_streams() {
    for capacity in [0, 1] {
        before_anything_lapses(|| {
            let (sender, receiver) = channel::bounded(capacity);
            let stream = |_| Stepped::waiting(async { receiver.clone().next().await });
            let streams = Vec::from_iter((0..100).map(stream));
            sender.try_send(()).unwrap();
            assert!((1..=3).contains(&streams.iter().filter(|it| it.is_woken()).count()));
        });
    }
}

#[test]
fn a_crowd_at_a_lock_is_polled_a_few_times_each() {
    with_deadline(|| {
        let (mutex, polls) = (Arc::new(Mutex::new(())), Arc::new(AtomicUsize::new(0)));
        let visit = |mutex: Arc<Mutex<()>>| async move {
            let _guard = mutex.lock_async().await;
            task::yield_now().await;
        };
        let tasks = (0..CROWD).map(|_| task::spawn(counted(polls.clone(), visit(mutex.clone()))));
        let held = mutex.lock();
        let tasks = Vec::from_iter(tasks);
        let start = Instant::now();
        drop(held);
        tasks.into_iter().for_each(|task| task.join().unwrap());
        // While the machine holds the workers up, the rescuer wakes up to 128 waiters every 10 ms.
        let rescued = 13 * start.elapsed().as_millis() as usize;
        assert!(polls.load(Relaxed) < 30 * CROWD + rescued, "{polls:?} polls");
    });
}

/// None of the selects is polled meanwhile, so a sender that went past all those that are taken
/// would need billions of steps.
#[test]
fn every_select_of_a_crowd_is_claimed_once() {
    const SELECTS: usize = 100_000;
    with_deadline(|| {
        let [(left, lefts), (right, rights)] = [(); 2].map(|()| channel::bounded(0));
        let select = || async { select_async!(recv(lefts) -> n => n, recv(rights) -> n => n) };
        let selects = Vec::from_iter((0..SELECTS).map(|_| Stepped::waiting(select())));
        (0..SELECTS).for_each(|n| [&left, &right][n % 2].try_send(n).unwrap());
        assert!(left.try_send(0).is_err() && right.try_send(0).is_err());
        let mut received = Vec::from_iter(selects.into_iter().map(|it| it.finish().unwrap()));
        received.sort_unstable();
        assert!(received.into_iter().eq(0..SELECTS));
    });
}

/// Half of the selects find a sender waiting, and half do not. A sender that looked among the
/// second half for the first would need billions of steps.
#[test]
fn a_crowd_of_senders_meets_a_larger_crowd_of_selects() {
    const SENDS: usize = 50_000;
    with_deadline(|| {
        let (sender, receiver) = channel::bounded(0);
        let sends = Vec::from_iter((0..SENDS).map(|n| Stepped::waiting(sender.send_async(n))));
        let select = || async { select_async!(recv(receiver) -> n => n.unwrap()) };
        let selects = Vec::from_iter((0..2 * SENDS).map(|_| Stepped::waiting(select())));
        sends.into_iter().for_each(|send| send.run().unwrap());
        let mut received = Vec::from_iter(selects.into_iter().filter_map(|mut it| it.poll()));
        received.sort_unstable();
        assert!(received.into_iter().eq(0..SENDS));
    });
}

/// A `try_recv` that looked at each of its job's own senders would need billions of steps.
#[test]
fn try_recv_passes_a_crowd_of_its_own_senders_and_finds_another() {
    const SENDS: usize = 50_000;
    on_one_worker(|| {
        let (sender, receiver) = channel::bounded(0);
        let own = Vec::from_iter((0..SENDS).map(|_| Stepped::waiting(sender.send_async(0))));
        assert!((0..SENDS).all(|_| receiver.try_recv().is_err()));
        let other = sender.clone();
        fiber::spawn(move || other.send(7));
        let_others_run();
        drop(own);
        assert_eq!(receiver.try_recv(), Ok(7));
    });
}

/// Each select that gave up would otherwise go through all the senders that have not answered.
#[test]
fn a_crowd_of_selects_gives_up_on_a_crowd_of_idle_senders() {
    const SENDS: usize = 50_000;
    with_deadline(|| {
        let (sender, receiver) = channel::bounded(0);
        let sends = Vec::from_iter((0..SENDS).map(|_| Stepped::waiting(sender.send_async(()))));
        let select = || async { select_async!(recv(receiver) -> _ => true, default => false) };
        let selects = Vec::from_iter((0..SENDS).map(|_| Stepped::waiting(select())));
        assert!(!selects.into_iter().any(Stepped::run));
        drop(sends);
    });
}
