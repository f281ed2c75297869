//! Polls and drops, counted in each order in which a job and its handle can end.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use fiber_bridge::{BlockingGet, JoinError, JoinHandle, Promise, Runtime, fiber, task};
use futures::FutureExt;
use integration_tests::probe::{Count, Token, hold_back, runtime, until_waiting};
use integration_tests::{eventually, with_deadline};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fiber,
    Task,
    BlockedTask,
}

/// A job that waits at a gate and then returns a token, on a runtime of its own.
struct Trial {
    runtime: Runtime,
    kind: Kind,
    polls: Count,
    state_drops: Count,
    output_drops: Count,
}

impl Trial {
    fn spawn(&self) -> (Promise<()>, JoinHandle<Token>) {
        let ((open, gate), outputs) = (Promise::pair(), self.output_drops.clone());
        let state = self.state_drops.token();
        let body = self.polls.polls(async move {
            let _state = state;
            gate.await.unwrap();
            outputs.token()
        });
        let job = match self.kind {
            Kind::Fiber => self.runtime.spawn_fiber(|| body.blocking_get()),
            Kind::Task => self.runtime.spawn(body),
            Kind::BlockedTask => self.runtime.spawn(async { body.blocking_get() }),
        };
        (open, job)
    }

    fn spawn_waiting(&self) -> (Promise<()>, JoinHandle<Token>) {
        let (open, job) = self.spawn();
        until_waiting(self.runtime.handle(), &job);
        (open, job)
    }

    fn spawn_finished(&self) -> JoinHandle<Token> {
        let (open, job) = self.spawn_waiting();
        open.set_value(());
        self.settle();
        assert!(job.is_finished());
        job
    }

    fn settle(&self) {
        eventually("every job ended", || self.runtime.handle().metrics().live == 0);
    }

    /// Polls of the future, drops of its state, and drops of its output.
    #[track_caller]
    fn expect(&self, counts: [usize; 3]) {
        let seen = [&self.polls, &self.state_drops, &self.output_drops].map(Count::get);
        assert_eq!(seen, counts, "{:?}", self.kind);
    }
}

fn for_each_kind(test: fn(&Trial)) {
    for kind in [Kind::Fiber, Kind::Task, Kind::BlockedTask] {
        with_deadline(move || {
            let (polls, state_drops, output_drops) = Default::default();
            test(&Trial { runtime: runtime(1), kind, polls, state_drops, output_drops });
        });
    }
}

#[test]
fn run_and_join() {
    for_each_kind(|trial| {
        let (open, job) = trial.spawn_waiting();
        assert!(!job.is_finished());
        trial.expect([1, 0, 0]);
        open.set_value(());
        let output = job.join().unwrap();
        trial.expect([2, 1, 0]);
        drop(output);
        trial.expect([2, 1, 1]);
    });
}

#[test]
fn run_and_detach() {
    for_each_kind(|trial| {
        let job = trial.spawn_finished();
        trial.expect([2, 1, 0]);
        drop(job);
        trial.expect([2, 1, 1]);
    });
}

#[test]
fn run_and_cancel() {
    for_each_kind(|trial| {
        let job = trial.spawn_finished();
        job.cancel();
        let _output = job.join().unwrap();
        trial.expect([2, 1, 0]);
    });
}

#[test]
fn detach_and_start() {
    for_each_kind(|trial| {
        let held = hold_back(&trial.runtime);
        let (open, job) = trial.spawn();
        drop(job);
        open.set_value(());
        trial.expect([0, 0, 0]);
        drop(held);
        trial.settle();
        trial.expect([1, 1, 1]);
    });
}

#[test]
fn wait_and_detach() {
    for_each_kind(|trial| {
        let (open, mut job) = trial.spawn_waiting();
        assert!((&mut job).now_or_never().is_none());
        drop(job);
        trial.expect([1, 0, 0]);
        open.set_value(());
        trial.settle();
        trial.expect([2, 1, 1]);
    });
}

#[test]
fn cancel_and_start() {
    for_each_kind(|trial| {
        let held = hold_back(&trial.runtime);
        let (_open, job) = trial.spawn();
        job.cancel();
        trial.expect([0, 0, 0]);
        drop(held);
        assert!(job.join().unwrap_err().is_cancelled());
        trial.expect([0, 1, 0]);
    });
}

#[test]
fn wait_and_cancel() {
    for_each_kind(|trial| {
        let (_open, job) = trial.spawn_waiting();
        job.cancel();
        job.cancel();
        let error = job.join().unwrap_err();
        assert!(error.is_cancelled() && !error.is_panic() && !error.is_refused());
        trial.expect([1, 1, 0]);
    });
}

#[test]
fn wait_and_cancel_on_drop() {
    for_each_kind(|trial| {
        let (_open, job) = trial.spawn_waiting();
        drop(job.cancel_on_drop());
        trial.settle();
        trial.expect([1, 1, 0]);
    });
}

#[test]
fn cancel_on_drop_can_be_taken_back() {
    for_each_kind(|trial| {
        let (open, job) = trial.spawn_waiting();
        drop(job.cancel_on_drop().detach());
        open.set_value(());
        trial.settle();
        trial.expect([2, 1, 1]);
    });
}

#[test]
fn waking_and_cancelling_run_nothing_in_place() {
    for_each_kind(|trial| {
        let ((open, woken), (_open, cancelled)) = (trial.spawn_waiting(), trial.spawn_waiting());
        let held = hold_back(&trial.runtime);
        open.set_value(());
        drop((woken, cancelled.cancel_on_drop()));
        trial.expect([2, 0, 0]);
        drop(held);
        trial.settle();
        trial.expect([3, 2, 1]);
    });
}

#[test]
fn ending_races_with_cancelling_and_detaching() {
    for_each_kind(|trial| {
        let mut returned = 0;
        for round in 0..1000 {
            let (open, job) = trial.spawn();
            open.set_value(());
            (0..round % 50 * 40).for_each(|_| std::hint::spin_loop());
            if round % 2 == 0 {
                returned += 1;
            } else {
                job.cancel();
                returned += usize::from(job.join().is_ok());
            }
        }
        trial.settle();
        assert_eq!((trial.state_drops.get(), trial.output_drops.get()), (1000, returned));
    });
}

#[test]
fn only_the_last_poller_of_a_handle_is_woken() {
    for_each_kind(|trial| {
        let (open, mut job) = trial.spawn_waiting();
        assert!(Pin::new(&mut job).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let mut open = Some(open);
        futures::executor::block_on(poll_fn(|cx| {
            let poll = Pin::new(&mut job).poll(cx);
            open.take().into_iter().for_each(|open| open.set_value(()));
            poll
        }))
        .unwrap();
    });
}

#[test]
fn a_waker_keeps_none_of_an_ended_tasks_values() {
    with_deadline(|| {
        let (runtime, drops) = (runtime(1), Count::new());
        let ((send, waker), state) = (Promise::pair(), drops.token());
        let task = runtime.spawn(async move {
            let _state = state;
            send.set_value(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
            pending::<()>().await;
        });
        let waker = waker.blocking_get().unwrap();
        task.cancel();
        task.join().unwrap_err();
        assert_eq!(drops.get(), 1);
        waker.wake();
    });
}

#[test]
fn a_handle_is_awaited_on_any_executor() {
    async fn sum() -> u32 {
        let fiber = fiber::spawn(|| {
            fiber::sleep(std::time::Duration::from_millis(2));
            3
        });
        fiber.await.unwrap() + task::spawn(async { 4 }).await.unwrap()
    }
    with_deadline(|| {
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        assert_eq!(tokio.block_on(tokio.spawn(sum())).unwrap(), 7);
        assert_eq!(smol::block_on(smol::spawn(sum())), 7);
        assert_eq!(futures::executor::block_on(sum()), 7);
    });
}

#[test]
fn a_join_error_names_its_job_and_converts() {
    fn portable(error: impl std::error::Error + Send + Sync + 'static) -> String {
        error.to_string()
    }
    fn cancelled() -> JoinError {
        let job = fiber::Builder::new().name("mill").spawn(fiber::park).unwrap();
        job.cancel();
        job.join().unwrap_err()
    }
    with_deadline(|| {
        assert_eq!(portable(cancelled()), "fiber \"mill\" was cancelled");
        assert_eq!(io::Error::from(cancelled()).raw_os_error(), Some(libc::ECANCELED));
        assert!(cancelled().try_into_panic().unwrap_err().is_cancelled());
    });
}
