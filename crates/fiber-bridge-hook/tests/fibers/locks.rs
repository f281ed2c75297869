//! What a wait for a lock costs, and what does not end it.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{hint, thread};

use fiber_bridge::runtime::{JobState, WaitReason};
use fiber_bridge::{Runtime, channel, fiber, time};
use fiber_bridge_hook::BuilderExt;
use integration_tests::probe::until_waiting;
use integration_tests::{eventually, with_deadline};

use crate::fixture::*;

#[test]
fn a_crowd_behind_a_lock_is_suspended_and_no_cancellation_ends_its_wait() {
    with_deadline(|| {
        let (runtime, lock) = (one_worker(), Arc::new(Mutex::new(0)));
        let held = lock.lock().unwrap();
        let start = |lock: Arc<Mutex<_>>| {
            runtime.spawn_fiber(move || hooked(|| *lock.lock().unwrap() += 1))
        };
        let crowd: Vec<_> = (0..300).map(|_| start(lock.clone())).collect();
        let all_wait = || {
            let jobs = runtime.handle().jobs();
            jobs.iter().filter(|job| job.state == JobState::Waiting(WaitReason::Lock)).count()
                == 300
        };
        eventually("all wait", all_wait);
        crowd.iter().for_each(|fiber| fiber.cancel());
        eventually("all wait again", all_wait);
        drop(held);
        crowd.into_iter().for_each(|fiber| fiber.join().unwrap());
        assert_eq!(*lock.lock().unwrap(), 300);
    });
}

#[test]
fn a_timeout_does_not_end_a_wait_for_a_lock() {
    in_fiber(|| {
        let (sender, receiver) = mpsc::channel();
        let receive = move || fiber::timeout(Duration::from_millis(1), || receiver.recv());
        let waiter = blocked_in(receive);
        fiber::sleep(Duration::from_millis(10));
        sender.send(7).unwrap();
        assert_eq!(waiter.join().unwrap(), Ok(Ok(7)));
    });
}

#[test]
fn a_holder_that_takes_its_lock_again_at_once_does_not_keep_it_for_ever() {
    in_fiber(|| {
        let lock = Arc::new(Mutex::new(false));
        let other = lock.clone();
        let hog = blocked_in(move || {
            while !*other.lock().inspect(|_| thread::sleep(Duration::from_millis(1))).unwrap() {}
        });
        hooked(|| *lock.lock().unwrap() = true);
        hog.join().unwrap();
    });
}

#[test]
fn a_reader_that_comes_back_at_once_does_not_starve_a_writer() {
    in_fiber(|| {
        let lock = Arc::new(RwLock::new(0));
        let other = lock.clone();
        let hog = blocked_in(move || {
            while *other.read().inspect(|_| thread::sleep(Duration::from_millis(1))).unwrap() < 5 {}
        });
        for _ in 0..5 {
            hooked(|| *lock.write().unwrap() += 1);
            fiber::yield_now();
        }
        hog.join().unwrap();
    });
}

#[test]
fn a_borrower_that_comes_back_at_once_does_not_keep_a_pools_only_item() {
    in_fiber(|| {
        let pool = Arc::new((parking_lot::Mutex::new(Some(false)), parking_lot::Condvar::new()));
        let borrow = move |work: fn(bool) -> bool| {
            let (mut slot, returned) = (pool.0.lock(), &pool.1);
            returned.wait_while(&mut slot, |slot| slot.is_none());
            let item = slot.take().unwrap();
            let item = parking_lot::MutexGuard::unlocked(&mut slot, || work(item));
            *slot = Some(item);
            drop(slot);
            returned.notify_one();
            item
        };
        let hold = |item| (thread::sleep(Duration::from_millis(1)), item).1;
        let other = borrow.clone();
        let hog = blocked_in(move || while !other(hold) {});
        hooked(|| borrow(|_| true));
        hog.join().unwrap();
    });
}

#[test]
fn a_crowd_behind_a_static_mutex_is_suspended() {
    static LOCK: Mutex<u32> = Mutex::new(0);
    with_deadline(|| {
        let (runtime, held) = (one_worker(), LOCK.lock().unwrap());
        let start = |()| runtime.spawn_fiber(|| hooked(|| *LOCK.lock().unwrap() += 1));
        let crowd = [(); 100].map(start);
        crowd.iter().for_each(|fiber| until_waiting(runtime.handle(), fiber));
        drop(held);
        crowd.into_iter().for_each(|fiber| fiber.join().unwrap());
        assert_eq!(*LOCK.lock().unwrap(), 100);
    });
}

#[test]
fn a_paused_clock_does_not_jump_while_a_fiber_waits_for_a_thread() {
    with_deadline(|| {
        let runtime = Runtime::builder().start_paused(true).build().unwrap();
        let wait = || {
            let hour = fiber::spawn(|| fiber::sleep(Duration::from_hours(1)));
            let (sender, receiver) = mpsc::channel();
            thread::spawn(move || (thread::sleep(Duration::from_millis(50)), sender.send(())));
            hooked(|| receiver.recv()).unwrap();
            hour.is_finished()
        };
        assert!(!runtime.spawn_fiber(wait).join().unwrap());
    });
}

/// The runtime's own locks are contended here, by fibers that are inside parking_lot or being dumped.
#[test]
fn the_runtime_is_used_from_hooked_fibers_that_contend() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(4).hook_all_fibers().build().unwrap();
        let (lock, is_over) =
            (Arc::new(parking_lot::Mutex::new(0)), Arc::new(AtomicBool::new(false)));
        let (sender, receiver) = channel::bounded(1);
        let start = |_| {
            let (lock, sender) = (lock.clone(), sender.clone());
            runtime.spawn_fiber(move || {
                for _ in 0..100 {
                    let mut count =
                        std::iter::repeat_with(|| lock.try_lock_for(Duration::from_micros(200)))
                            .flatten()
                            .next()
                            .unwrap();
                    *count += fiber::spawn(|| 1).join().unwrap();
                    drop(count);
                    sender.send(()).unwrap();
                }
            })
        };
        let crowd: Vec<_> = (0..16).map(start).collect();
        let (handle, flag) = (runtime.handle().clone(), is_over.clone());
        let dumper = runtime.spawn_fiber(move || {
            while !flag.load(SeqCst) {
                handle.dump();
                thread::sleep(Duration::from_millis(20));
            }
        });
        drop(sender);
        assert_eq!(receiver.iter().count(), 1600);
        is_over.store(true, SeqCst);
        crowd.into_iter().chain([dumper]).for_each(|fiber| fiber.join().unwrap());
        assert_eq!(*lock.lock(), 1600);
    });
}

#[test]
fn a_foreign_waker_may_wait_for_a_lock_that_a_suspended_fiber_holds() {
    #[derive(Default)]
    struct Locking {
        has_come: AtomicBool,
        wakes: Mutex<u32>,
    }

    impl Wake for Locking {
        fn wake(self: Arc<Self>) {
            self.has_come.store(true, SeqCst);
            *self.wakes.lock().unwrap() += 1;
        }
    }

    in_fiber(|| {
        let executor = Arc::new(Locking::default());
        let (waker, held) = (Waker::from(executor.clone()), executor.wakes.lock().unwrap());
        let mut timer = pin!(time::sleep(Duration::from_millis(1)));
        while timer.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            timer.set(time::sleep(Duration::from_millis(1)));
        }
        while !executor.has_come.load(SeqCst) {
            hooked(|| thread::sleep(Duration::from_millis(1)));
        }
        drop(held);
        eventually("the waker ends", || *executor.wakes.lock().unwrap() == 1);
    });
}

/// It has teeth under a `malloc` that takes hooked locks, as `.ci/steps/hook` preloads.
#[test]
fn the_allocators_own_waits_never_suspend() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(4).hook_all_fibers().build().unwrap();
        let churn = || {
            let block = |round: usize| hint::black_box(Vec::<u8>::with_capacity(8 << (round % 18)));
            (0..20_000).for_each(|round| drop(block(round)));
        };
        let crowd = [(); 4].map(|()| runtime.spawn_fiber(churn));
        churn();
        while !crowd.iter().all(|fiber| fiber.is_finished()) {
            thread::sleep(Duration::from_millis(1));
        }
        let turns = runtime.handle().metrics().workers.iter().map(|it| it.turns).sum::<u64>();
        assert_eq!(turns, 4, "each fiber has run in one turn");
    });
}
