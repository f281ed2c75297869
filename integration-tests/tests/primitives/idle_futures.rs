//! Queues go on past futures that are kept and no longer polled, and past jobs that cannot run.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fiber_bridge::sync::{Mutex, OnceLock, RwLock, RwLockUpgradableReadGuard, Semaphore};
use fiber_bridge::{Runtime, channel, fiber};
use futures::StreamExt;
use integration_tests::{eventually, with_deadline};

use crate::stepped::Stepped;

const COUNTS: [usize; 3] = [1, 2, 1000];

fn idle<'a, F: Future + 'a>(count: usize, make: impl Fn() -> F) -> Vec<Stepped<'a, F::Output>> {
    (0..count).map(|_| Stepped::waiting(make())).collect()
}

/// `live` queues behind `count` idle futures, and ends once `release` has run. So do they, later.
fn passes<'a, F: Future + 'a, L: Future>(
    count: usize,
    make: impl Fn() -> F,
    live: L,
    release: impl FnOnce(),
) {
    let idle = idle(count, make);
    let live = Stepped::waiting(live);
    release();
    drop(live.run());
    idle.into_iter().for_each(|it| drop(it.run()));
}

#[test]
fn a_lock_goes_to_the_first_waiter_that_is_polled() {
    for count in COUNTS {
        let mutex = Mutex::new(());
        let held = mutex.lock();
        passes(count, || mutex.lock_async(), mutex.lock_async(), || drop(held));

        let lock = RwLock::new(());
        let held = lock.write();
        passes(count, || lock.read_async(), lock.write_async(), || drop(held));
        let held = lock.write();
        passes(count, || lock.write_async(), lock.read_async(), || drop(held));

        let semaphore = Semaphore::new(0);
        let make = || semaphore.acquire_async();
        passes(count, make, semaphore.acquire_async(), || semaphore.add_permits(1));

        let cell = OnceLock::new();
        let stuck = Stepped::waiting(cell.get_or_init_async(std::future::pending));
        passes(count, || cell.set_async(1), cell.set_async(2), || drop(stuck));
        assert_eq!(cell.get(), Some(&2));
    }
}

#[test]
fn readers_go_on_past_an_upgrade_that_is_not_polled() {
    let lock = RwLock::new(());
    let reader = lock.read();
    let upgrade =
        Stepped::waiting(RwLockUpgradableReadGuard::upgrade_async(lock.upgradable_read()));
    let live = Stepped::waiting(lock.read_async());
    drop(reader);
    drop(live.run());
    drop(upgrade.run());
}

#[test]
fn a_job_can_lock_past_a_future_of_its_own() {
    with_deadline(|| {
        let (lock, semaphore) = (RwLock::new(()), Semaphore::new(1));
        let held = (lock.write(), semaphore.acquire());
        let _idle = (idle(1, || lock.read_async()), idle(1, || semaphore.acquire_async()));
        drop(held);
        drop(lock.write());
        drop(semaphore.acquire());
    });
}

#[test]
fn a_reservation_lapses_although_nobody_waits_behind_it() {
    let semaphore = Semaphore::new(0);
    let _idle = idle(1, || semaphore.acquire_async());
    semaphore.add_permits(1);
    eventually("the permit is free", || semaphore.try_acquire().is_some());
}

#[test]
fn a_message_or_a_slot_goes_to_the_first_waiter_that_is_polled() {
    for (count, capacity) in COUNTS.into_iter().flat_map(|count| [(count, 0), (count, 1)]) {
        let (sender, receiver) = channel::bounded(capacity);
        let receives = idle(count, || receiver.recv_async());
        let streams = idle(count, || async { receiver.clone().next().await });
        let live = Stepped::waiting(receiver.recv_async());
        sender.try_send(7).unwrap();
        assert_eq!(live.run(), Ok(7));
        drop((receives, streams));

        (0..capacity).for_each(|_| sender.try_send(0).unwrap());
        let _sends = idle(count, || sender.send_async(1));
        let live = Stepped::waiting(sender.send_async(2));
        let receiver = receiver.clone();
        let received = std::thread::spawn(move || receiver.iter().nth(capacity));
        assert_eq!((live.run(), received.join().unwrap()), (Ok(()), Some(2)));
    }
}

#[test]
fn a_mutex_does_not_wait_for_a_job_whose_worker_is_busy() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static SPINNING: AtomicBool = AtomicBool::new(false);
    with_deadline(|| {
        let runtime = Runtime::builder().workers(2).on_stall(|_| ()).build().unwrap();
        let held = MUTEX.lock();
        let first = fiber::Builder::new().worker(0).spawn_on(runtime.handle(), || {
            let waiting = Stepped::waiting(MUTEX.lock_async());
            SPINNING.store(true, SeqCst);
            while SPINNING.load(SeqCst) {
                std::thread::yield_now();
            }
            drop(waiting.finish());
        });
        eventually("the first waiter's worker is busy", || SPINNING.load(SeqCst));
        let second = Stepped::waiting(MUTEX.lock_async());
        drop(held);
        drop(second.run());
        SPINNING.store(false, SeqCst);
        first.unwrap().join().unwrap();
    });
}
