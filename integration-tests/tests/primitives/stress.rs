//! Fibers, tasks, tokio's tasks and threads on one primitive at once, giving up now and then.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fiber_bridge::channel::{
    self, Receiver, RecvTimeoutError, Sender, TryRecvError, select, select_async,
};
use fiber_bridge::sync::{Condvar, Mutex, RwLock, Semaphore};
use fiber_bridge::{fiber, task};
use futures::{FutureExt, StreamExt};
use integration_tests::with_deadline;

use crate::callers::Callers;

const BLINK: Duration = Duration::from_micros(20);
const MESSAGES: usize = 6000;

/// Hands out numbered messages, and counts the drops of each.
struct Ledger {
    issued: AtomicUsize,
    drops: Vec<AtomicUsize>,
}

struct Message(usize, Arc<Ledger>);

impl Ledger {
    fn issue(self: &Arc<Self>) -> Option<Message> {
        let number = self.issued.fetch_add(1, Relaxed);
        (number < MESSAGES).then(|| Message(number, self.clone()))
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        self.1.drops[self.0].fetch_add(1, Relaxed);
    }
}

fn produce((sender, ledger): (Sender<Message>, Arc<Ledger>)) -> Vec<usize> {
    while let Some(message) = ledger.issue() {
        let unsent = match message.0 % 4 {
            0 => sender.try_send(message).err().map(|it| it.into_inner()),
            1 => (sender.send_timeout(message, BLINK).err()).map(|it| it.into_inner()),
            2 => select! {
                send(sender, message) -> _ => None,
                default(BLINK) => Some(message),
            },
            _ => Some(message),
        };
        assert!(unsent.is_none_or(|message| sender.send(message).is_ok()));
    }
    Vec::new()
}

async fn produce_async((sender, ledger): (Sender<Message>, Arc<Ledger>)) -> Vec<usize> {
    while let Some(message) = ledger.issue() {
        let mut send = sender.send_async(message);
        if (&mut send).now_or_never().is_none()
            && let Some(message) = send.cancel()
        {
            select_async!(send(sender, message) -> sent => assert!(sent.is_ok()));
        }
    }
    Vec::new()
}

fn consume(receiver: Receiver<Message>) -> Vec<usize> {
    let mut seen = Vec::new();
    for turn in 0.. {
        let received = match turn % 4 {
            0 => match receiver.try_recv() {
                Err(TryRecvError::Empty) => continue,
                received => received.ok(),
            },
            1 => match receiver.recv_timeout(BLINK) {
                Err(RecvTimeoutError::Timeout) => continue,
                received => received.ok(),
            },
            2 => select!(recv(receiver) -> it => it.ok(), default(BLINK) => continue),
            _ => receiver.recv().ok(),
        };
        let Some(message) = received else { break };
        seen.push(message.0);
    }
    seen
}

async fn consume_async(mut receiver: Receiver<Message>) -> Vec<usize> {
    let mut seen = Vec::new();
    for turn in 0.. {
        let received = match turn % 4 {
            0 => match receiver.recv_async().now_or_never() {
                Some(received) => received.ok(),
                None => continue,
            },
            1 => receiver.next().await,
            2 => select_async!(recv(receiver) -> it => it.ok()),
            _ => receiver.recv_async().await.ok(),
        };
        let Some(message) = received else { break };
        seen.push(message.0);
    }
    seen
}

#[test]
fn every_message_is_received_once_and_dropped_once() {
    for capacity in [Some(0), Some(1), Some(16), None] {
        with_deadline(move || {
            let ledger = Arc::new(Ledger {
                issued: AtomicUsize::new(0),
                drops: (0..MESSAGES).map(|_| AtomicUsize::new(0)).collect(),
            });
            let (sender, receiver) = capacity.map_or_else(channel::unbounded, channel::bounded);
            let mut callers = Callers::new();
            callers.start(&receiver, consume, consume_async);
            callers.start(&(sender, ledger.clone()), produce, produce_async);
            let mut seen = callers.join().concat();
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..MESSAGES));
            assert!(ledger.drops.iter().all(|drops| drops.load(Relaxed) == 1));
        });
    }
}

const TURNS: usize = 500;

#[derive(Default)]
struct Counters {
    exclusive: Mutex<usize>,
    /// Equal whenever a reader can see them.
    twins: RwLock<(usize, usize)>,
}

#[test]
fn no_update_is_lost_under_locks_held_across_waits() {
    with_deadline(|| {
        let counters = Arc::new(Counters::default());
        let mut callers = Callers::new();
        callers.start(
            &counters,
            |it| {
                for _ in 0..TURNS {
                    let timed = it.exclusive.try_lock_for(BLINK);
                    let mut count = timed.unwrap_or_else(|| it.exclusive.lock());
                    let before = *count;
                    fiber::block_on(task::yield_now());
                    *count = before + 1;
                    drop(count);

                    let mut twins = it.twins.write();
                    twins.0 += 1;
                    fiber::block_on(task::yield_now());
                    twins.1 += 1;
                }
            },
            |it| async move {
                for _ in 0..TURNS {
                    drop(it.exclusive.lock_async().now_or_never());
                    let mut count = it.exclusive.lock_async().await;
                    let before = *count;
                    task::yield_now().await;
                    *count = before + 1;
                    drop(count);

                    drop(it.twins.write_async().now_or_never());
                    let twins = it.twins.read_async().await;
                    assert_eq!(twins.0, twins.1);
                }
            },
        );
        callers.join();
        assert_eq!(*counters.exclusive.lock(), 4 * TURNS);
        assert_eq!(*counters.twins.read(), (2 * TURNS, 2 * TURNS));
    });
}

#[test]
fn a_semaphore_admits_no_more_than_it_has_permits() {
    with_deadline(|| {
        async fn visit(inside: &AtomicUsize) {
            assert!(inside.fetch_add(1, Relaxed) < 2);
            task::yield_now().await;
            inside.fetch_sub(1, Relaxed);
        }
        let shared = Arc::new((Semaphore::new(2), AtomicUsize::new(0)));
        let mut callers = Callers::new();
        callers.start(
            &shared,
            |it| {
                for _ in 0..TURNS {
                    let _permit = it.0.try_acquire_for(BLINK).unwrap_or_else(|| it.0.acquire());
                    fiber::block_on(visit(&it.1));
                }
            },
            |it| async move {
                for _ in 0..TURNS {
                    drop(it.0.acquire_many_async(2).now_or_never());
                    let _permit = it.0.acquire_async().await;
                    visit(&it.1).await;
                }
            },
        );
        callers.join();
        assert_eq!(shared.0.available_permits(), 2);
    });
}

#[test]
fn a_condvar_loses_no_notification() {
    with_deadline(|| {
        let shared = Arc::new((Mutex::new(0), Condvar::new()));
        let mut callers = Callers::new();
        callers.start(
            &shared,
            |it| {
                for _ in 0..TURNS {
                    let mut stock = it.0.lock();
                    it.1.wait_while_for(&mut stock, |stock| *stock == 0, BLINK);
                    it.1.wait_while(&mut stock, |stock| *stock == 0);
                    *stock -= 1;
                }
            },
            |it| async move {
                for _ in 0..TURNS {
                    drop(it.1.wait_async(it.0.lock_async().await).now_or_never());
                    let stock = it.0.lock_async().await;
                    *it.1.wait_while_async(stock, |stock| *stock == 0).await -= 1;
                }
            },
        );
        for _ in 0..4 * TURNS {
            *shared.0.lock() += 1;
            shared.1.notify_one();
        }
        callers.join();
        assert_eq!(*shared.0.lock(), 0);
    });
}
