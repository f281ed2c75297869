//! `Mutex`, `RwLock` and `Semaphore`.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fiber_bridge::fiber;
use fiber_bridge::sync::{Mutex, MutexGuard, RwLock, RwLockWriteGuard, Semaphore};
use integration_tests::DEADLINE;

use crate::callers::{MOMENT, let_others_run, on_one_worker};
use crate::stepped::{Stepped, before_anything_lapses};

#[test]
fn a_newcomer_may_overtake_but_not_for_ever() {
    before_anything_lapses(|| {
        let mutex = Mutex::new(());
        let mut guard = mutex.lock();
        let mut waiter = Stepped::waiting(mutex.lock_async());
        let mut overtaken = 0;
        loop {
            drop(guard);
            let Some(next) = mutex.try_lock() else { break };
            guard = next;
            overtaken += 1;
            assert!(overtaken < 10, "the waiter starves");
            assert!(waiter.is_woken() && waiter.poll().is_none());
        }
        assert!(overtaken > 0);
        drop(waiter.finish());
    });
}

#[test]
fn a_fiber_that_keeps_locking_does_not_starve_its_neighbour() {
    for holds_across_yield in [true, false] {
        on_one_worker(move || {
            let stop = Arc::new(Mutex::new(false));
            let held = stop.lock();
            let hog = fiber::spawn({
                let stop = stop.clone();
                move || {
                    while let guard = stop.lock()
                        && !*guard
                    {
                        if holds_across_yield {
                            fiber::yield_now();
                        }
                    }
                }
            });
            drop(held);
            let_others_run();
            *stop.lock() = true;
            hog.join().unwrap();
        });
    }
}

#[test]
fn a_dropped_waiter_passes_the_lock_on() {
    before_anything_lapses(|| {
        let mutex = Mutex::new(());
        let guard = mutex.lock();
        let [first, second, third] = [(); 3].map(|()| Stepped::waiting(mutex.lock_async()));
        drop(guard);
        assert!(first.is_woken() && !second.is_woken());
        drop(first);
        let guard = second.finish();
        assert!(!third.is_woken());
        drop(guard);
        drop(third.finish());
        assert!(!mutex.is_locked());
    });
}

#[test]
fn a_cancelled_holder_or_waiter_leaves_the_lock_usable() {
    on_one_worker(|| {
        let mutex = Arc::new(Mutex::new(0));
        let [holder, waiter] = [(); 2].map(|()| {
            let mutex = mutex.clone();
            let job = fiber::spawn(move || {
                let mut guard = mutex.lock();
                *guard += 1;
                fiber::block_on(std::future::pending::<()>());
            });
            let_others_run();
            job
        });
        for job in [waiter, holder] {
            job.cancel();
            assert!(job.join().unwrap_err().is_cancelled());
        }
        assert_eq!(mutex.try_lock().as_deref(), Some(&1));
    });
}

#[test]
fn unlocked_locks_again_even_after_a_panic() {
    let mutex = Mutex::new(0);
    let mut guard = mutex.lock();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        MutexGuard::unlocked(&mut guard, || {
            *mutex.lock() = 1;
            panic::resume_unwind(Box::new(()));
        })
    }));
    assert!(outcome.is_err() && mutex.is_locked());
    assert_eq!(*guard, 1);
}

#[test]
fn timed_forms_give_up_late_enough_and_leave_no_trace() {
    let (mutex, rwlock, semaphore) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
    let guards = (mutex.lock(), rwlock.write(), semaphore.acquire());
    let start = Instant::now();
    assert!(mutex.try_lock_for(MOMENT).is_none());
    assert!(rwlock.try_read_for(MOMENT).is_none());
    assert!(rwlock.try_write_for(MOMENT).is_none());
    assert!(semaphore.try_acquire_for(MOMENT).is_none());
    assert!(start.elapsed() >= 4 * MOMENT);
    assert!(mutex.try_lock_until(start).is_none());
    drop(guards);

    assert!(mutex.try_lock_until(start).is_some());
    assert!(mutex.try_lock_for(Duration::MAX).is_some());
    assert!(rwlock.try_read_until(start).is_some());
    assert!(rwlock.try_write_until(start).is_some());
    assert!(semaphore.try_acquire_until(start).is_some());
}

#[test]
fn timed_futures_wait_and_can_be_sent() {
    fn waiting<'a, T>(future: impl Future<Output = T> + Send + 'a) -> Stepped<'a, T> {
        Stepped::waiting(future)
    }
    let (mutex, rwlock, semaphore) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
    let guards = (mutex.lock(), rwlock.write(), semaphore.acquire());
    let locking = waiting(mutex.try_lock_for_async(DEADLINE));
    let reading = waiting(rwlock.try_read_until_async(Instant::now() + DEADLINE));
    let acquiring = waiting(semaphore.try_acquire_for_async(DEADLINE));
    drop(guards);
    assert!(locking.finish().is_some() && reading.finish().is_some());
    assert!(acquiring.finish().is_some());
}

#[test]
fn a_zero_timeout_gets_a_free_lock_whatever_the_budget() {
    on_one_worker(|| {
        let mutex = Mutex::new(());
        assert!((0..2000).all(|_| mutex.try_lock_for(Duration::ZERO).is_some()));
    });
}

#[test]
fn readers_and_writers_take_turns() {
    before_anything_lapses(|| {
        let lock = RwLock::new(());
        let reading = lock.read();
        let writer = Stepped::waiting(lock.write_async());
        let readers = [(); 2].map(|()| Stepped::waiting(lock.read_async()));
        let next_writer = Stepped::waiting(lock.write_async());
        assert!(lock.try_read().is_none());

        drop(reading);
        drop(writer.finish());
        assert!(lock.try_write().is_none());
        let together = readers.map(Stepped::finish);
        assert!(!next_writer.is_woken());
        drop(together);
        drop(next_writer.finish());
    });
}

#[test]
fn a_writer_that_gives_up_lets_the_readers_behind_it_in() {
    let lock = RwLock::new(());
    let _reading = lock.read();
    let writer = Stepped::waiting(lock.write_async());
    let reader = Stepped::waiting(lock.read_async());
    drop(writer);
    drop(reader.finish());
}

#[test]
fn downgrading_admits_readers_and_no_writer() {
    let lock = RwLock::new(1);
    let writing = lock.write();
    let reader = Stepped::waiting(lock.read_async());
    let reading = RwLockWriteGuard::downgrade(writing);
    assert_eq!(*reader.finish(), *reading);
    assert!(lock.is_locked() && !lock.is_locked_exclusive() && lock.try_write().is_none());
    drop(reading);
    assert!(!lock.is_locked());
}

#[test]
fn permits_can_be_owned_added_and_forgotten() {
    let semaphore = Arc::new(Semaphore::new(2));
    let owned = semaphore.clone().acquire_owned();
    semaphore.acquire().forget();
    assert!(semaphore.clone().try_acquire_owned().is_none());

    let large = Stepped::waiting(semaphore.acquire_many_async(3));
    semaphore.add_permits(2);
    assert!(!large.is_woken());
    std::thread::spawn(move || drop(owned)).join().unwrap();
    drop(large.finish());
    assert_eq!(semaphore.available_permits(), 3);
}

#[test]
#[should_panic = "MAX_PERMITS"]
fn lent_permits_count_towards_the_limit() {
    let semaphore = Semaphore::new(Semaphore::MAX_PERMITS);
    let _lent = semaphore.acquire();
    semaphore.add_permits(1);
}

#[test]
fn debug_output_does_not_wait() {
    let mutex = Mutex::new(1);
    assert_eq!(format!("{mutex:?}"), "Mutex { data: 1 }");
    let guard = mutex.lock();
    assert_eq!(format!("{mutex:?} {guard}"), "Mutex { data: <locked> } 1");
}
