//! The locks and channels of std, parking_lot and crossbeam.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use crate::harness::*;

/// Starts a crowd, each of which has blocked before the next, and then lets it go.
fn released<T: Send + 'static>(
    wait: impl Fn() -> T + Clone + Send + 'static,
    release: impl FnOnce(),
) -> Vec<T> {
    let crowd: Vec<_> = (0..20).map(|_| blocked_in(wait.clone())).collect();
    release();
    crowd.into_iter().map(Party::join).collect()
}

#[test]
fn mutexes_and_rwlocks_suspend_their_waiters() {
    macro_rules! counts_to_twenty {
        ($new:expr, |$lock:ident| $write:expr) => {
            let seen = alike(|| {
                let $lock = Arc::new($new);
                let bump = {
                    let $lock = $lock.clone();
                    move || *$write += 1
                };
                let held = $write;
                released(bump, || drop(held));
                *$write
            });
            assert_eq!(seen, 20);
        };
    }
    counts_to_twenty!(Mutex::new(0), |lock| lock.lock().unwrap());
    counts_to_twenty!(RwLock::new(0), |lock| lock.write().unwrap());
    counts_to_twenty!(parking_lot::Mutex::new(0), |lock| lock.lock());
    counts_to_twenty!(parking_lot::RwLock::new(0), |lock| lock.write());
}

#[test]
fn a_once_lock_and_a_barrier_release_all() {
    let seen = alike(|| {
        let (once, barrier) = (Arc::new(OnceLock::new()), Arc::new(Barrier::new(21)));
        let (other, (go, gone)) = (once.clone(), mpsc::channel());
        let first = blocked_in(move || *other.get_or_init(|| gone.recv().unwrap()));
        let values = released(move || *once.get_or_init(|| 0), || go.send(7).unwrap());
        let (other, mut leaders) = (barrier.clone(), 0);
        let others = released(
            move || usize::from(other.wait().is_leader()),
            || {
                leaders += usize::from(barrier.wait().is_leader());
            },
        );
        (first.join(), values, leaders + others.iter().sum::<usize>())
    });
    assert_eq!(seen, (7, vec![7; 20], 1));
}

#[test]
fn a_thread_wakes_a_fiber_and_a_fiber_a_thread() {
    let seen = alike(|| {
        let ((ask, asked), (answer, answered)) =
            (mpsc::sync_channel(0), crossbeam_channel::bounded(0));
        let doubler =
            thread::spawn(move || asked.iter().try_for_each(|it: u32| answer.send(2 * it)));
        let sum: u32 =
            (0..500).map(|it| ask.send(it).map(|()| answered.recv().unwrap()).unwrap()).sum();
        drop(ask);

        let (me, is_unparked) = (thread::current(), Arc::new(AtomicBool::new(false)));
        let flag = is_unparked.clone();
        let unparker = from_thread(move || (flag.store(true, SeqCst), me.unpark()));
        while !is_unparked.load(SeqCst) {
            thread::park();
        }
        unparker.join();
        (sum, doubler.join().unwrap())
    });
    assert_eq!(seen, (499 * 500, Ok(())));
}

#[test]
fn timed_waits_run_out() {
    let seen = alike(|| {
        let ((_sender, receiver), lock) = (mpsc::channel::<()>(), parking_lot::Mutex::new(()));
        let (mutex, condition, _held) = (Mutex::new(()), Condvar::new(), lock.lock());
        let never = || condition.wait_timeout_while(mutex.lock().unwrap(), BRIEF, |()| true);
        [
            timing_out(|| receiver.recv_timeout(BRIEF).is_err()),
            timing_out(|| never().unwrap().1.timed_out()),
            timing_out(|| lock.try_lock_for(BRIEF).is_none()),
        ]
    });
    assert_eq!(seen, [true; 3]);
}

#[test]
fn a_yield_ends_the_fibers_turn() {
    assert!(alike(|| {
        let turns = || fiber_bridge::Handle::try_current().map(|it| it.metrics().workers[0].turns);
        let before = turns();
        thread::yield_now();
        !fiber_bridge::fiber::is_fiber() || turns() > before
    }));
}

#[test]
fn threads_and_fibers_lose_no_count_and_no_wake_up() {
    let seen = alike(|| {
        let plain = Arc::new((Mutex::new(0), Condvar::new()));
        let fancy = Arc::new((parking_lot::Mutex::new(0), parking_lot::Condvar::new()));
        let (shared, overlaps) = (Arc::new(RwLock::new(0)), Arc::new(AtomicUsize::new(0)));
        let (totals, inside) = ((plain.clone(), fancy.clone(), shared.clone()), overlaps.clone());
        let was_alone = mixed_crowd(12, move |index| {
            (0..60).all(|round| {
                let turn = round * 12 + index;
                *plain.1.wait_while(plain.0.lock().unwrap(), |next| *next != turn).unwrap() += 1;
                plain.1.notify_all();
                let mut next = fancy.0.lock();
                while *next != turn {
                    fancy.1.wait_for(&mut next, Duration::from_millis(1));
                }
                *next += 1;
                fancy.1.notify_all();
                drop(next);
                drop(shared.read());
                *shared.write().unwrap() += {
                    thread::yield_now();
                    1
                };
                let _held = fancy.0.lock();
                let others = inside.fetch_add(1, SeqCst);
                thread::yield_now();
                inside.fetch_sub(1, SeqCst);
                others == 0
            })
        });
        (was_alone, *totals.0.0.lock().unwrap(), *totals.1.0.lock(), *totals.2.read().unwrap())
    });
    assert_eq!(seen, (vec![true; 12], 720, 720, 720));
}
