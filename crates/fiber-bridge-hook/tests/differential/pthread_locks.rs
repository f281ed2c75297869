//! pthread mutexes, conditions and read-write locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, thread};

use libc::*;

use crate::harness::*;
use crate::pthread::*;

const ADAPTIVE: c_int = 3;
const KINDS: [c_int; 4] =
    [PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_ERRORCHECK, ADAPTIVE];
const BAD_TIME: timespec = timespec { tv_sec: 0, tv_nsec: -1 };

unsafe extern "C" {
    fn pthread_rwlock_timedwrlock(_: *mut pthread_rwlock_t, _: *const timespec) -> c_int;
    fn pthread_rwlock_clockrdlock(
        _: *mut pthread_rwlock_t,
        _: clockid_t,
        _: *const timespec,
    ) -> c_int;
    fn pthread_rwlock_clockwrlock(
        _: *mut pthread_rwlock_t,
        _: clockid_t,
        _: *const timespec,
    ) -> c_int;
}

/// Has a real thread call `take`, and `release` once the result is called.
fn held_by_thread(
    take: impl FnOnce() -> c_int + Send + 'static,
    release: impl FnOnce() -> c_int + Send + 'static,
) -> impl FnOnce() + Send {
    let ((taken, is_taken), (go, gone)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    thread::spawn(move || (taken.send(take()), gone.recv(), release()));
    assert_eq!(is_taken.recv(), Ok(0));
    move || go.send(()).unwrap()
}

#[test]
fn every_kind_of_mutex_waits_and_times_out() {
    for kind in KINDS {
        let seen = alike(move || {
            let mutex = Mutex::of(kind);
            let release = held_by_thread(move || mutex.lock(), move || mutex.unlock());
            let refusals = [
                timing_out(|| code!(pthread_mutex_timedlock(mutex.get(), &soon(CLOCK_REALTIME)))),
                timing_out(|| {
                    code!(pthread_mutex_clocklock(
                        mutex.get(),
                        CLOCK_MONOTONIC,
                        &soon(CLOCK_MONOTONIC)
                    ))
                }),
                code!(pthread_mutex_timedlock(mutex.get(), &BAD_TIME)),
                code!(pthread_mutex_clocklock(mutex.get(), CLOCK_BOOTTIME, &soon(CLOCK_BOOTTIME))),
            ];
            when_blocked(release);
            let taken = mutex.lock();
            let crowd = [(); 10].map(|()| blocked_in(move || mutex.lock() | mutex.unlock()));
            (refusals, taken | mutex.unlock(), crowd.map(Party::join))
        });
        assert_eq!(seen, ([ETIMEDOUT, ETIMEDOUT, EINVAL, EINVAL], 0, [0; 10]));
    }
}

#[test]
fn a_mutex_knows_its_owner_across_waits() {
    let seen = alike(|| {
        let (recursive, checked) =
            (Mutex::of(PTHREAD_MUTEX_RECURSIVE), Mutex::of(PTHREAD_MUTEX_ERRORCHECK));
        let first = [recursive.lock(), checked.lock()];
        let other = blocked_in(move || [checked.unlock(), recursive.lock(), recursive.unlock()]);
        let again = [recursive.lock(), checked.lock(), recursive.unlock(), recursive.unlock()];
        (first, again, other.join())
    });
    assert_eq!(seen, ([0, 0], [0, EDEADLK, 0, 0], [EPERM, 0, 0]));
}

#[test]
fn a_condition_is_signalled_and_broadcast_from_either_side() {
    let seen = alike(|| {
        let (mutex, changed) = (Mutex::of(PTHREAD_MUTEX_ERRORCHECK), condition(CLOCK_REALTIME, 0));
        let bare = move || code!(pthread_cond_wait(changed.get(), mutex.get()));
        let wait = move || mutex.lock() | bare() | mutex.unlock();
        let signaller = from_thread(move || {
            mutex.lock() | code!(pthread_cond_signal(changed.get())) | mutex.unlock()
        });
        let own = wait() | signaller.join();
        let crowd = [(); 10].map(|()| blocked_in(wait));
        let all =
            code!(pthread_cond_broadcast(changed.get()) | pthread_cond_destroy(changed.get()));
        let others = crowd.map(Party::join);
        (
            own | all,
            others,
            code!(pthread_cond_wait(condition(CLOCK_REALTIME, 0).get(), mutex.get())),
        )
    });
    assert_eq!(seen, (0, [0; 10], EPERM));
}

#[test]
fn a_condition_times_out_by_its_own_clock_and_has_the_mutex_again() {
    for (own, other) in [(CLOCK_REALTIME, CLOCK_MONOTONIC), (CLOCK_MONOTONIC, CLOCK_REALTIME)] {
        let seen = alike(move || {
            let (mutex, changed) = (Mutex::of(PTHREAD_MUTEX_ERRORCHECK), condition(own, 0).get());
            [
                mutex.lock(),
                timing_out(|| code!(pthread_cond_timedwait(changed, mutex.get(), &soon(own)))),
                timing_out(|| {
                    code!(pthread_cond_clockwait(changed, mutex.get(), other, &soon(other)))
                }),
                code!(pthread_cond_timedwait(changed, mutex.get(), &BAD_TIME)),
                mutex.unlock(),
            ]
        });
        assert_eq!(seen, [0, ETIMEDOUT, ETIMEDOUT, EINVAL, 0]);
    }
}

#[test]
fn the_unlock_inside_a_threads_wait_reaches_a_waiter_for_the_mutex() {
    let seen = alike(|| {
        let (mutex, changed) = (Mutex::of(PTHREAD_MUTEX_NORMAL), condition(CLOCK_REALTIME, 0));
        let wait = move || code!(pthread_cond_wait(changed.get(), mutex.get())) | mutex.unlock();
        when_blocked(held_by_thread(move || mutex.lock(), wait));
        mutex.lock() | code!(pthread_cond_signal(changed.get())) | mutex.unlock()
    });
    assert_eq!(seen, 0);
}

#[test]
fn threads_and_fibers_take_turns_through_a_condition() {
    let seen = alike(|| {
        let (mutex, changed) = (Mutex::of(PTHREAD_MUTEX_NORMAL), condition(CLOCK_MONOTONIC, 0));
        let next = Arc::new(AtomicUsize::new(0));
        let total = next.clone();
        mixed_crowd(12, move |index| {
            for turn in (0..100).map(|round| round * 12 + index) {
                mutex.lock();
                while next.load(Relaxed) != turn {
                    code!(pthread_cond_wait(changed.get(), mutex.get()));
                }
                thread::yield_now();
                next.store(turn + 1, Relaxed);
                code!(pthread_cond_broadcast(changed.get()));
                mutex.unlock();
            }
        });
        total.load(Relaxed)
    });
    assert_eq!(seen, 1200);
}

#[test]
fn locks_that_another_process_shares_hear_from_it() {
    let seen = alike(|| {
        let mutex =
            Mutex::with(|it| code!(pthread_mutexattr_setpshared(it, PTHREAD_PROCESS_SHARED)));
        let changed = condition(CLOCK_REALTIME, PTHREAD_PROCESS_SHARED);
        let semaphore = Object::new(|it| code!(sem_init(it, 1, 0)));
        mutex.lock();
        let child = in_process(|| {
            mutex.lock();
            code!(pthread_cond_signal(changed.get()));
            mutex.unlock();
            code!(usleep(10_000));
            code!(sem_post(semaphore.get()));
        });
        code!([pthread_cond_wait(changed.get(), mutex.get()), sem_wait(semaphore.get()), child()])
    });
    assert_eq!(seen, [0; 3]);
}

#[test]
fn a_robust_mutex_reports_a_thread_that_has_died_with_it() {
    let seen = alike(|| {
        let mutex = Mutex::with(|it| code!(pthread_mutexattr_setrobust(it, PTHREAD_MUTEX_ROBUST)));
        when_held(held_by_thread(move || mutex.lock(), || 0));
        [mutex.lock(), code!(pthread_mutex_consistent(mutex.get())), mutex.unlock()]
    });
    assert_eq!(seen, [EOWNERDEAD, 0, 0]);
}

fn rwlock(kind: c_int) -> Object<pthread_rwlock_t> {
    Object::new(|lock| {
        code!({
            let mut attributes = mem::zeroed();
            pthread_rwlockattr_init(&mut attributes);
            pthread_rwlockattr_setkind_np(&mut attributes, kind);
            pthread_rwlock_init(lock, &attributes)
        })
    })
}

#[test]
fn a_rwlock_admits_readers_together_and_writers_alone() {
    let seen = alike(|| {
        let lock = rwlock(0);
        let unlock = move || code!(pthread_rwlock_unlock(lock.get()));
        let (read, write) = (
            move || code!(pthread_rwlock_rdlock(lock.get())),
            move || code!(pthread_rwlock_wrlock(lock.get())),
        );
        let release = held_by_thread(write, unlock);
        let (real, steady) = (|| soon(CLOCK_REALTIME), || soon(CLOCK_MONOTONIC));
        let timeouts = [
            timing_out(|| code!(pthread_rwlock_timedrdlock(lock.get(), &real()))),
            timing_out(|| code!(pthread_rwlock_timedwrlock(lock.get(), &real()))),
            timing_out(|| {
                code!(pthread_rwlock_clockrdlock(lock.get(), CLOCK_MONOTONIC, &steady()))
            }),
            timing_out(|| {
                code!(pthread_rwlock_clockwrlock(lock.get(), CLOCK_MONOTONIC, &steady()))
            }),
        ];
        when_blocked(release);
        let own = [write(), read(), write()];
        let together = Arc::new(std::sync::Barrier::new(5));
        let reader = move || (read(), together.wait(), unlock()).0;
        let readers = [(); 5].map(|()| blocked_in(reader.clone()));
        let writers = [(); 5].map(|()| blocked_in(move || write() | unlock()));
        (timeouts, own, unlock(), readers.map(Party::join), writers.map(Party::join))
    });
    assert_eq!(seen, ([ETIMEDOUT; 4], [0, EDEADLK, EDEADLK], 0, [0; 5], [0; 5]));
}

#[test]
fn threads_and_fibers_share_a_rwlock_of_either_preference() {
    for kind in [0, 2] {
        let seen = alike(move || {
            let (lock, count) = (rwlock(kind), Arc::new(AtomicUsize::new(0)));
            let total = count.clone();
            let was_steady = mixed_crowd(12, move |index| {
                (0..100).all(|round| {
                    let writes = (round + index) % 3 == 0;
                    code!(if writes {
                        pthread_rwlock_wrlock(lock.get())
                    } else {
                        pthread_rwlock_rdlock(lock.get())
                    });
                    let before = count.load(Relaxed);
                    thread::yield_now();
                    let after = count.fetch_add(writes.into(), Relaxed);
                    code!(pthread_rwlock_unlock(lock.get())) == 0 && after == before
                })
            });
            (was_steady, total.load(Relaxed))
        });
        assert_eq!(seen, (vec![true; 12], 400));
    }
}
