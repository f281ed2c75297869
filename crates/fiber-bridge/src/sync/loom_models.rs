//! Every interleaving of a few threads on the permits behind the locks. A lost wake-up shows as a
//! deadlock, and a broken exclusion or ordering as a race on the cell.

use std::pin::pin;

use futures::FutureExt;
use loom::future::block_on;
use loom::sync::Arc;
use loom::thread;

use super::{Condvar, Mutex, RwLock, RwLockUpgradableReadGuard, Semaphore};
use crate::shim::Counter;
use crate::wait_list::rescuer;

/// Runs each of `others` on a thread with the value, and returns it once they have ended.
fn race<T: 'static>(shared: T, main: impl FnOnce(&T), others: &[fn(&T)]) -> Arc<T> {
    let shared = Arc::new(shared);
    let threads = Vec::from_iter(others.iter().map(|&other| {
        let shared = shared.clone();
        thread::spawn(move || other(&shared))
    }));
    main(&shared);
    threads.into_iter().for_each(|it| it.join().unwrap());
    shared
}

/// Locking once creates its atomics, before there are other threads.
fn mutex<T: Default>() -> Mutex<T> {
    let mutex = Mutex::default();
    drop(mutex.try_lock());
    mutex
}

fn add(mutex: &Mutex<Counter>) {
    block_on(mutex.lock_async()).add();
}

#[test]
fn three_threads_exclude_one_another() {
    loom::model(|| {
        let mutex = race(mutex(), add, &[add, add]);
        assert_eq!(mutex.try_lock().unwrap().get(), 3);
    });
}

#[test]
fn a_waiter_that_is_overtaken_has_the_lock_reserved() {
    loom::model(|| {
        let mutex = race(mutex(), |it| (0..3).for_each(|_| add(it)), &[add]);
        assert_eq!(mutex.try_lock().unwrap().get(), 4);
    });
}

#[test]
fn a_dropped_wait_passes_the_lock_on() {
    loom::model(|| {
        let give_up = |it: &Mutex<Counter>| drop(it.lock_async().now_or_never());
        let mutex = race(mutex(), add, &[give_up, add]);
        assert_eq!(mutex.try_lock().unwrap().get(), 2);
    });
}

#[test]
fn readers_and_a_writer_exclude_one_another() {
    loom::model(|| {
        let lock = RwLock::<Counter>::default();
        drop(lock.try_read());
        let read = |it: &RwLock<Counter>| assert!(block_on(it.read_async()).get() <= 1);
        let give_up = |it: &RwLock<Counter>| drop(it.read_async().now_or_never());
        let lock = race(lock, |it| block_on(it.write_async()).add(), &[read, give_up]);
        assert_eq!(lock.try_write().unwrap().get(), 1);
    });
}

#[test]
fn a_notification_is_not_lost_between_unlocking_and_waiting() {
    loom::model(|| {
        let notify = |(mutex, condvar): &(Mutex<bool>, Condvar)| {
            *block_on(mutex.lock_async()) = true;
            condvar.notify_one();
        };
        let wait = |(mutex, condvar): &(Mutex<bool>, Condvar)| {
            let guard = block_on(mutex.lock_async());
            assert!(*block_on(condvar.wait_while_async(guard, |set| !*set)));
        };
        race((mutex(), Condvar::new()), wait, &[notify]);
    });
}

#[test]
fn the_queue_goes_on_past_a_future_that_is_not_polled() {
    loom::model(|| {
        let semaphore = Arc::new(Semaphore::new(1));
        let held = semaphore.try_acquire().unwrap();
        let mut idle = pin!(semaphore.acquire_async());
        assert!(idle.as_mut().now_or_never().is_none());
        let behind = semaphore.clone();
        let behind = thread::spawn(move || drop(block_on(behind.acquire_async())));
        drop(held);
        while rescuer::tick() {
            thread::yield_now();
        }
        behind.join().unwrap();
        assert!(idle.now_or_never().is_some());
    });
}

#[test]
fn no_writer_comes_between_a_read_and_its_upgrade() {
    loom::model(|| {
        let lock = RwLock::<Counter>::default();
        drop(lock.try_upgradable_read());
        let upgrade = |it: &RwLock<Counter>| {
            let guard = block_on(it.upgradable_read_async());
            let seen = guard.get();
            let guard = block_on(RwLockUpgradableReadGuard::upgrade_async(guard));
            assert_eq!(guard.get(), seen);
            guard.add();
        };
        let read = |it: &RwLock<Counter>| assert!(block_on(it.read_async()).get() <= 2);
        let lock = race(lock, upgrade, &[read, |it| block_on(it.write_async()).add()]);
        assert_eq!(lock.try_write().unwrap().get(), 2);
    });
}
