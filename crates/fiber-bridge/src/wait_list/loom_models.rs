//! Every interleaving of a few threads and the rescuer on one list, which gives out plain tokens.
//! A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use loom::future::block_on;
use loom::sync::Arc;
use loom::thread::{self, JoinHandle};

use super::{Key, Monitor, Request, WaitList, Wakeups, rescuer};

const REQUESTS: [Request; 3] = [Request::barging(1), Request::in_order(1), Request::PASSIVE];

/// The smallest primitive there can be.
struct Tokens(Monitor<(usize, WaitList)>);

impl Tokens {
    fn new() -> Arc<Self> {
        Arc::new(Self(Monitor::new((0, WaitList::new()))))
    }

    fn add(&self) {
        self.0.with(|(count, list), wakeups| {
            *count += 1;
            list.dispatch(*count, wakeups);
        });
    }

    fn poll(&self, key: &mut Option<Key>, request: Request, waker: &Waker) -> Poll<()> {
        self.0.with(|(count, list), wakeups| {
            if !list.admits(*key, request, *count, wakeups) {
                list.wait(key, request, waker, *count, wakeups);
                return Poll::Pending;
            }
            *count -= request.units;
            list.leave(key, *count, wakeups);
            Poll::Ready(())
        })
    }

    fn leave(&self, mut key: Option<Key>) {
        self.0.with(|(count, list), wakeups| list.leave(&mut key, *count, wakeups));
    }

    /// Queues a waiter that nothing can wake.
    fn queue(&self, request: Request) -> Option<Key> {
        let mut key = None;
        assert!(self.poll(&mut key, request, Waker::noop()).is_pending());
        key
    }

    fn assert_empty(&self) {
        self.0.with(|(count, list), wakeups| {
            let (len, totals) = list.with(wakeups, |queue, _| (queue.len(), queue.totals()));
            let sums = [totals.queued, totals.roused, totals.promised, totals.reserved];
            assert_eq!((*count, len, sums), (0, 0, [0; 4]));
        });
    }
}

/// Waits for a token on a thread. It goes on from `key` if that is given.
fn take(tokens: &Arc<Tokens>, mut key: Option<Key>, request: Request) -> JoinHandle<()> {
    let tokens = tokens.clone();
    thread::spawn(move || block_on(poll_fn(|cx| tokens.poll(&mut key, request, cx.waker()))))
}

#[test]
fn every_waiter_is_served_whenever_notifications_lapse() {
    for request in REQUESTS {
        loom::model(move || {
            let tokens = Tokens::new();
            let waiters = [(); 2].map(|()| take(&tokens, None, request));
            tokens.add();
            rescuer::tick();
            rescuer::tick();
            tokens.add();
            waiters.into_iter().for_each(|it| it.join().unwrap());
            tokens.assert_empty();
        });
    }
}

#[test]
fn a_waiter_that_leaves_passes_its_notification_on() {
    for request in REQUESTS {
        loom::model(move || {
            let tokens = Tokens::new();
            let leaving = tokens.queue(request);
            let (waiter, adder) = (take(&tokens, None, request), tokens.clone());
            thread::spawn(move || adder.add());
            tokens.leave(leaving);
            waiter.join().unwrap();
            tokens.assert_empty();
        });
    }
}

#[test]
fn the_rescuer_gets_past_waiters_that_never_come_back() {
    for request in REQUESTS {
        loom::model(move || {
            let tokens = Tokens::new();
            let idle = [(); 4].map(|()| tokens.queue(request));
            let waiter = take(&tokens, tokens.queue(request), request);
            tokens.add();
            while rescuer::tick() {}
            waiter.join().unwrap();
            idle.into_iter().for_each(|key| tokens.leave(key));
            tokens.assert_empty();
        });
    }
}

#[test]
fn a_waiter_that_has_lost_its_races_is_not_overtaken() {
    loom::model(|| {
        let (tokens, request) = (Tokens::new(), Request::barging(1));
        let mut key = tokens.queue(request);
        tokens.add();
        assert!(tokens.poll(&mut None, request, Waker::noop()).is_ready());
        assert!(tokens.poll(&mut key, request, Waker::noop()).is_pending());

        let waiter = take(&tokens, key, request);
        tokens.add();
        let newcomer = tokens.queue(request);
        waiter.join().unwrap();
        tokens.leave(newcomer);
        tokens.assert_empty();
    });
}

#[test]
fn a_waiter_that_is_slower_than_the_rescuer_is_served_in_the_end() {
    const TICKS_TO_WAKE: usize = 20;
    loom::model(|| {
        let (tokens, request) = (Tokens::new(), Request::barging(1));
        let mut slow = tokens.queue(request);
        let mut round = || {
            tokens.add();
            let mut quick = None;
            let mut is_taken = false;
            for _ in 0..TICKS_TO_WAKE {
                rescuer::tick();
                is_taken = is_taken || tokens.poll(&mut quick, request, Waker::noop()).is_ready();
            }
            let is_served = tokens.poll(&mut slow, request, Waker::noop()).is_ready();
            tokens.leave(quick);
            is_served
        };
        assert!((0..10).any(|_| round()));
        tokens.assert_empty();
    });
}

#[test]
fn a_stall_does_not_wake_a_whole_crowd() {
    loom::model(|| {
        let mut list = WaitList::new();
        let wakeups = &mut Wakeups::default();
        let mut keys = vec![None; 10_000];
        let mut wait = |list: &mut WaitList, index: usize| {
            let wakeups = &mut Wakeups::default();
            list.wait(&mut keys[index], Request::barging(1), Waker::noop(), 0, wakeups);
        };
        (0..10_000).for_each(|index| wait(&mut list, index));
        list.dispatch(1, wakeups);
        let mut roused_after = |list: &mut WaitList, ticks| {
            list.with(wakeups, |queue, wakeups| {
                (0..ticks).for_each(|_| _ = queue.tick(wakeups));
                queue.totals().roused
            })
        };
        let roused = roused_after(&mut list, 20);
        assert!((1000..2000).contains(&roused), "{roused}");
        wait(&mut list, 0);
        assert_eq!(roused_after(&mut list, 1), roused + 1);
    });
}
