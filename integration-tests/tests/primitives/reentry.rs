//! A job that comes back to a lock which it holds.

use std::cell::Cell;
use std::sync::Arc;

use fiber_bridge::sync::{ReentrantMutex, RwLock};
use fiber_bridge::{fiber, task, time};
use futures::{StreamExt, future, stream};
use integration_tests::{DEADLINE, on_every_host, with_deadline};

use crate::callers::{MOMENT, on_one_worker};
use crate::stepped::Stepped;

on_every_host! {
    fn a_reader_gets_a_second_guard_although_a_writer_waits() {
        let lock = Arc::new(RwLock::new(1));
        let first = lock.read();
        let writer = Stepped::waiting(lock.write_async());
        let (second, third) = (lock.read(), lock.try_read_for(DEADLINE).unwrap());
        drop(first);

        let other = lock.clone();
        assert!(fiber::spawn(move || other.try_read_for(MOMENT).is_none()).join().unwrap());
        drop((lock.upgradable_read(), second, third));
        drop(writer.finish());
    }

    fn a_reentrant_mutex_is_free_once_its_last_guard_has_gone() {
        let mutex = Arc::new(ReentrantMutex::new(Cell::new(0)));
        let is_free = || {
            let mutex = mutex.clone();
            fiber::spawn(move || mutex.try_lock_for(MOMENT).is_some()).join().unwrap()
        };
        let outer = mutex.lock();
        assert!(!is_free());
        let inner = (mutex.lock(), mutex.try_lock().unwrap(), fiber::block_on(mutex.lock_async()));
        inner.0.set(7);
        assert_eq!(outer.get(), 7);
        drop(outer);
        assert!(!is_free() && mutex.is_owned_by_current_thread());
        drop(inner);
        assert!(is_free() && !mutex.is_locked());
    }
}

#[test]
fn a_task_of_any_executor_gets_a_second_read_guard() {
    async fn read_twice() {
        let lock = RwLock::new(());
        let _first = lock.read_async().await;
        let mut writer = Box::pin(lock.write_async());
        assert!(futures::poll!(&mut writer).is_pending());
        drop(lock.read_async().await);
    }
    with_deadline(|| {
        task::spawn(read_twice()).join().unwrap();
        futures::executor::block_on(read_twice());
        let tokio = tokio::runtime::Runtime::new().unwrap();
        tokio.block_on(tokio.spawn(read_twice())).unwrap();
    });
}

#[test]
fn overlapping_reads_of_one_task_do_not_starve_a_writer() {
    for hold in [MOMENT, 20 * MOMENT] {
        on_one_worker(move || {
            let lock = Arc::new(RwLock::new(false));
            let read = async |n: u32| {
                let written = lock.read_async().await;
                time::sleep(hold + hold * (n % 7) / 7).await;
                *written
            };
            let writer = lock.clone();
            fiber::spawn(move || *writer.write() = true);
            let reads = stream::iter(0..).map(read).buffer_unordered(8);
            assert!(fiber::block_on(reads.any(future::ready)));
        });
    }
}

#[test]
fn a_task_that_passes_from_guard_to_guard_does_not_wait_for_itself() {
    on_one_worker(|| {
        let lock = RwLock::new(());
        let mut guard = lock.read();
        let writer = Stepped::waiting(lock.write_async());
        fiber::block_on(async {
            for _ in 0..1000 {
                drop(lock.read_async().await);
            }
            for _ in 0..3 {
                guard = lock.read_async().await;
            }
        });
        drop(guard);
        drop(writer.finish());
    });
}

#[test]
fn a_reader_that_has_left_is_a_newcomer_again() {
    with_deadline(|| {
        let lock = RwLock::new(());
        let foreign = Stepped::new(lock.read_async()).poll();
        drop((lock.read(), lock.read()));
        let _writer = Stepped::waiting(lock.write_async());
        assert!(foreign.is_some() && lock.try_read_for(MOMENT).is_none());
    });
}

#[test]
fn fibers_of_one_worker_exclude_one_another_from_a_reentrant_mutex() {
    on_one_worker(|| {
        let count = Arc::new(ReentrantMutex::new(Cell::new(0)));
        let jobs = [(); 4].map(|()| count.clone()).map(|count| {
            fiber::spawn(move || {
                for _ in 0..100 {
                    let outer = count.lock();
                    let before = outer.get();
                    fiber::yield_now();
                    count.lock().set(before + 1);
                }
            })
        });
        jobs.into_iter().for_each(|job| job.join().unwrap());
        assert_eq!(count.lock().get(), 400);
    });
}
