//! The calls that change who goes next: `bump` and `read_recursive`.

use std::cell::RefCell;

use fiber_bridge::fiber;
use fiber_bridge::sync::{Mutex, MutexGuard, ReentrantMutex, ReentrantMutexGuard, RwLock};
use integration_tests::on_every_host;

use crate::callers::{let_others_run, on_one_worker};
use crate::stepped::Stepped;

#[test]
fn a_bump_lets_every_waiter_go_first() {
    on_one_worker(|| {
        let mutex = &Mutex::new(Vec::new());
        fiber::scope(|scope| {
            let mut guard = mutex.lock();
            (0..100).for_each(|n| _ = scope.spawn(move || mutex.lock().push(n)));
            let_others_run();
            MutexGuard::bump(&mut guard);
            assert_eq!(guard.len(), 100);
            assert!(mutex.try_lock().is_none());
        });
    });
}

#[test]
fn a_reentrant_mutex_gives_way_only_at_its_last_guard() {
    on_one_worker(|| {
        let mutex = ReentrantMutex::new(RefCell::new(0));
        fiber::scope(|scope| {
            let (mut outer, mut inner) = (mutex.lock(), mutex.lock());
            scope.spawn(|| mutex.lock().replace(1));
            let_others_run();
            ReentrantMutexGuard::bump(&mut inner);
            assert_eq!(inner.take(), 0);
            drop(inner);
            ReentrantMutexGuard::bump(&mut outer);
            assert_eq!(mutex.lock().take(), 1);
        });
        assert!(!mutex.is_locked());
    });
}

on_every_host! {
    fn a_bump_gets_the_lock_back_from_a_waiter_that_is_never_polled() {
        let mutex = Mutex::new(());
        let mut guard = mutex.lock();
        let mut idle = Stepped::waiting(mutex.lock_async());
        MutexGuard::bump(&mut guard);
        assert!(idle.is_woken() && idle.poll().is_none());
        drop(guard);
        drop(idle.run());
    }

    fn a_recursive_read_passes_a_writer_that_waits_but_not_one_that_writes() {
        let lock = RwLock::new(());
        let given = fiber::scope(|scope| scope.spawn(|| lock.read()).join().unwrap());
        let writer = Stepped::waiting(lock.write_async());
        assert!(lock.try_read().is_none());
        drop((lock.read_recursive(), fiber::block_on(lock.read_recursive_async()), given));
        let writing = writer.run();
        assert!(lock.try_read_recursive().is_none());
        let reader = Stepped::waiting(lock.read_recursive_async());
        drop(writing);
        drop(reader.run());
    }
}
