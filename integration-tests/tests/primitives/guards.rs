//! Mapped and upgradable guards.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use fiber_bridge::sync::{
    MappedMutexGuard, Mutex, MutexGuard, RwLock, RwLockReadGuard,
    RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard,
};
use fiber_bridge::{fiber, task};
use integration_tests::with_deadline;

use crate::callers::{Callers, MOMENT};
use crate::stepped::Stepped;

#[test]
fn a_mapped_guard_holds_its_lock_until_it_is_dropped() {
    let mutex = Mutex::new((0, vec![1]));
    let list = MutexGuard::map(mutex.lock(), |it| &mut it.1);
    let list = MappedMutexGuard::try_map(list, |it| it.get_mut(1)).unwrap_err();
    let mut first = MappedMutexGuard::map(list, |it| &mut it[0]);
    let waiter = Stepped::waiting(mutex.lock_async());
    std::thread::scope(|scope| _ = scope.spawn(move || *first = 2));
    assert_eq!(*waiter.finish(), (0, vec![2]));

    let lock = RwLock::new([1, 2]);
    let mut written = RwLockWriteGuard::map(lock.write(), |it| &mut it[1..]);
    written[0] = 3;
    assert!(lock.try_read().is_none());
    drop(written);
    let read = RwLockReadGuard::map(lock.read(), |it| &it[1]);
    assert!(*read == 3 && lock.try_read().is_some() && lock.try_write().is_none());
    drop(read);
    assert!(!lock.is_locked());
}

#[test]
fn a_panic_while_mapping_unlocks() {
    let mutex = Mutex::new(0);
    let map = || drop(MutexGuard::map::<u8, _>(mutex.lock(), |_| panic!("on purpose")));
    assert!(panic::catch_unwind(AssertUnwindSafe(map)).is_err() && !mutex.is_locked());
}

#[test]
fn an_upgradable_guard_shares_the_lock_with_plain_readers_only() {
    let lock = RwLock::new(());
    let first = lock.upgradable_read();
    let second = Stepped::waiting(lock.upgradable_read_async());
    assert!(lock.try_read().is_some() && lock.try_write().is_none());
    assert!(lock.try_upgradable_read().is_none() && lock.try_upgradable_read_for(MOMENT).is_none());
    let _reading = Upgradable::downgrade(first);
    drop(second.finish());
}

#[test]
fn an_upgrade_waits_for_readers_and_goes_before_writers() {
    let lock = RwLock::new(0);
    let (upgradable, reading) = (lock.upgradable_read(), lock.read());
    let writer = Stepped::waiting(lock.write_async());
    let upgradable = Upgradable::try_upgrade(upgradable).unwrap_err();
    let upgrade = Stepped::waiting(Upgradable::upgrade_async(upgradable));
    drop(reading);
    let mut writing = upgrade.finish();
    *writing = 1;
    let mut upgradable = RwLockWriteGuard::downgrade_to_upgradable(writing);
    upgradable.with_upgraded(|value| *value += 1);
    assert!(*upgradable == 2 && !writer.is_woken() && !lock.is_locked_exclusive());
    drop(upgradable);
    assert_eq!(*writer.finish(), 2);
}

#[test]
fn an_upgrade_that_gives_up_lets_in_the_readers_that_it_held_back() {
    let lock = RwLock::new(());
    let _reading = lock.read();
    let upgradable = Upgradable::try_upgrade_for(lock.upgradable_read(), MOMENT).unwrap_err();
    assert!(lock.try_read().is_some());
    let upgrade = Stepped::waiting(Upgradable::upgrade_async(upgradable));
    let reader = Stepped::waiting(lock.read_async());
    drop(upgrade);
    drop(reader.finish());
}

#[test]
fn a_writer_that_downgrades_excludes_an_upgradable_reader_that_waits() {
    let lock = RwLock::new(());
    let writing = lock.write();
    let mut waiter = Stepped::waiting(lock.upgradable_read_async());
    let upgradable = RwLockWriteGuard::downgrade_to_upgradable(writing);
    assert!(waiter.poll().is_none());
    drop(Upgradable::upgrade(upgradable));
    drop(waiter.finish());
}

#[test]
fn no_update_is_lost_between_a_read_and_its_upgrade() {
    with_deadline(|| {
        let (count, mut callers) = (Arc::new(RwLock::new(0)), Callers::new());
        callers.start(
            &count,
            |it| {
                for _ in 0..200 {
                    let guard = it.upgradable_read();
                    let seen = *guard;
                    fiber::block_on(task::yield_now());
                    *Upgradable::upgrade(guard) = seen + 1;
                }
            },
            |it| async move {
                for _ in 0..200 {
                    let guard = it.read_async().await;
                    task::yield_now().await;
                    drop(guard);
                    *it.write_async().await += 1;
                }
            },
        );
        callers.join();
        assert_eq!(*count.read(), 800);
    });
}

#[test]
fn a_mapping_that_fails_gives_back_the_guard_and_the_reason() {
    let mutex = Mutex::new(vec![1]);
    let second = MutexGuard::try_map_or_err(mutex.lock(), |all| all.get_mut(1).ok_or("too short"));
    let (guard, reason) = second.unwrap_err();
    assert!(reason == "too short" && mutex.is_locked());
    *MutexGuard::try_map_or_err(guard, |all| all.get_mut(0).ok_or(())).unwrap() = 2;
    assert_eq!(*mutex.lock(), [2]);
}
