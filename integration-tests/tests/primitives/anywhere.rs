//! What every primitive owes to the job that calls it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::channel::{self, select};
use fiber_bridge::runtime::{JobState, WaitReason};
use fiber_bridge::sync::{Barrier, Condvar, Latch, Mutex, OnceLock, RwLock, Semaphore, WaitGroup};
use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, promise};
use integration_tests::{DEADLINE, eventually, on_every_host, passes_in_child, process};

use crate::callers::{MOMENT, on_one_worker};
use crate::stepped::Stepped;

/// Waits on each kind of primitive for a plain thread.
fn converse_with_a_thread() {
    let shared = Arc::new((Mutex::new(0), Condvar::new(), Barrier::new(2)));
    let ((ask, questions), (answer, answers)) = (channel::bounded(0), channel::bounded(1));
    let (promise, farewell) = Promise::pair();
    let (mutex, changed, barrier) = &*shared.clone();
    let mut sum = mutex.lock();
    let other = thread::spawn(move || {
        *shared.0.lock() = 1;
        shared.1.notify_one();
        questions.iter().try_for_each(|n: u32| answer.send(n + 1)).unwrap();
        shared.2.wait();
        promise.set_value(10);
    });
    changed.wait_while(&mut sum, |sum| *sum == 0);
    for _ in 0..100 {
        ask.send(*sum).unwrap();
        *sum = select!(recv(answers) -> n => n.unwrap());
    }
    drop(ask);
    barrier.wait();
    assert_eq!(*sum + farewell.blocking_get().unwrap(), 111);
    other.join().unwrap();
}

on_every_host! {
    fn blocking_forms_work() {
        converse_with_a_thread();
    }

    fn an_enclosing_timeout_interrupts_a_wait_and_takes_nothing() {
        let (mutex, (sender, receiver)) = (Mutex::new(()), channel::bounded(1));
        let guard = mutex.lock();
        assert!(fiber::timeout(MOMENT, || drop(mutex.lock())).is_err());
        assert!(fiber::timeout(MOMENT, || receiver.recv()).is_err());
        sender.send(1).unwrap();
        assert!(fiber::timeout(MOMENT, || select!(send(sender, 2) -> _ => ())).is_err());
        drop(guard);
        assert!(!mutex.is_locked() && receiver.try_iter().eq([1]));
    }
}

#[test]
fn only_a_deadline_that_is_waited_for_starts_a_runtime() {
    passes_in_child(|| {
        let descriptors = process::descriptors();
        converse_with_a_thread();
        let (sender, receiver) = channel::unbounded();
        sender.send_timeout(1, DEADLINE).unwrap();
        assert_eq!(receiver.recv_timeout(DEADLINE), Ok(1));
        assert!(Mutex::new(()).try_lock_for(DEADLINE).is_some());
        assert!(!Latch::new(1).wait_until(Instant::now()));
        promise::when_all([promise::ready(1).shared()]).blocking_get();
        assert_eq!(process::descriptors(), descriptors);

        drop(Stepped::waiting(receiver.recv_timeout_async(DEADLINE)));
        assert!(process::descriptors() > descriptors, "a runtime does not show");
    });
}

#[test]
fn a_dump_says_what_each_waits_for() {
    let waits: [(fn(), _); 8] = [
        (|| drop(Semaphore::new(0).acquire()), WaitReason::Lock),
        (|| drop(Semaphore::new(0).try_acquire_for(DEADLINE)), WaitReason::Lock),
        (|| Condvar::new().wait(&mut Mutex::new(()).lock()), WaitReason::Lock),
        (|| _ = channel::bounded::<()>(1).1.recv(), WaitReason::Channel),
        (|| _ = channel::bounded(0).0.send_timeout((), DEADLINE), WaitReason::Channel),
        (|| select!(recv(channel::never::<()>()) -> _ => ()), WaitReason::Channel),
        (|| _ = (&mut Promise::<()>::pair().1).blocking_get(), WaitReason::Promise),
        (|| Promise::<()>::pair().0.wait_abandoned(), WaitReason::Promise),
    ];
    let runtime = Runtime::builder().workers(1).build().unwrap();
    for (wait, reason) in waits {
        let job = runtime.spawn_fiber(wait);
        let mut state = None;
        eventually("it waits", || {
            state = runtime.handle().dump_within(Duration::ZERO).jobs().next().map(|it| it.state);
            matches!(state, Some(JobState::Waiting(_)))
        });
        assert_eq!(state, Some(JobState::Waiting(reason)));
        job.cancel();
        assert!(job.join().unwrap_err().is_cancelled());
        eventually("it is gone", || runtime.handle().dump().jobs().count() == 0);
    }
}

#[test]
fn an_operation_that_never_has_to_wait_still_yields() {
    let operations: [fn(); 21] = [
        || drop(Mutex::new(()).try_lock()),
        || drop(RwLock::new(()).try_read()),
        || drop(RwLock::new(()).try_write()),
        || drop(Semaphore::new(0).try_acquire()),
        || _ = Barrier::new(2).try_wait(),
        || _ = Latch::new(1).try_wait(),
        || _ = WaitGroup::new().try_wait(),
        || _ = channel::unbounded().0.try_send(()),
        || _ = channel::unbounded::<()>().1.try_recv(),
        || _ = channel::bounded::<()>(0).1.try_recv(),
        || _ = channel::Select::new().try_ready(),
        || drop(Mutex::new(()).lock()),
        || drop(RwLock::new(()).read()),
        || drop(Semaphore::new(1).acquire()),
        || _ = Barrier::new(1).wait(),
        || Latch::new(0).wait(),
        || WaitGroup::new().wait(),
        || OnceLock::new().set(()).unwrap(),
        || channel::unbounded().0.send(()).unwrap(),
        || _ = channel::at(fiber_bridge::time::now()).recv(),
        || promise::ready(()).blocking_get().unwrap(),
    ];
    on_one_worker(move || {
        for operation in operations {
            let neighbour = fiber::spawn(|| ());
            let mut operations = (0..5000).map(|_| operation());
            assert!(operations.any(|()| neighbour.is_finished()), "it keeps its worker");
        }
    });
}

#[test]
fn a_future_that_never_has_to_wait_still_yields() {
    on_one_worker(|| {
        let busy = fiber_bridge::task::spawn(async {
            let (mutex, (sender, receiver)) = (Mutex::new(()), channel::unbounded());
            for operation in 0..4 {
                let neighbour = fiber::spawn(|| ());
                while !neighbour.is_finished() {
                    match operation {
                        0 => drop(mutex.lock_async().await),
                        1 => sender.send_async(()).await.unwrap(),
                        2 => {
                            sender.try_send(()).unwrap();
                            receiver.recv_async().await.unwrap();
                        }
                        _ => promise::ready(()).await.unwrap(),
                    }
                }
            }
        });
        busy.join().unwrap();
    });
}

#[test]
fn a_task_of_tokio_yields_too_and_can_still_nest_another_executor() {
    async fn round_trip() {
        let (sender, receiver) = channel::bounded(1);
        sender.send_async(()).await.unwrap();
        receiver.recv_async().await.unwrap();
    }
    let busy = async {
        let neighbour = tokio::spawn(async {});
        while !neighbour.is_finished() {
            round_trip().await;
        }
        (0..500).for_each(|_| futures::executor::block_on(round_trip()));
    };
    integration_tests::with_deadline(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        tokio.block_on(tokio.spawn(busy)).unwrap();
    });
}

#[test]
fn a_task_is_not_suspended_in_a_call_that_never_waits() {
    on_one_worker(|| {
        let busy = fiber_bridge::task::spawn(async {
            let (sender, _receiver) = channel::unbounded();
            (0..1000).for_each(|n| sender.try_send(n).unwrap());
            // A suspension would have earned a new budget.
            let mut spent = 0;
            while futures::poll!(sender.send_async(0)).is_ready() {
                spent += 1;
            }
            spent
        });
        assert!(busy.join().unwrap() < 2);
    });
}
