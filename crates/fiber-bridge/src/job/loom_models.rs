//! Every interleaving of a job's runner, wakers and handle on its state word.

use loom::sync::Arc;
use loom::sync::atomic::{AtomicU8, Ordering::Relaxed};
use loom::thread::{self, JoinHandle};

use super::state::{Finish, Join, Park, State, WakeBits, Woke};
use crate::shim::Counter;

/// A state word, and stand-ins for the memory that it guards.
struct Job {
    state: State,
    stack: Counter,
    /// What a waker has to tell.
    news: AtomicU8,
    output: Counter,
    join_waker: Counter,
}

fn job() -> Arc<Job> {
    let state = State::new();
    assert!(!state.is_parked(), "the first use makes the atomic");
    let [stack, output, join_waker] = Default::default();
    Arc::new(Job { state, stack, news: AtomicU8::new(0), output, join_waker })
}

fn beside<T: 'static>(job: &Arc<Job>, part: impl FnOnce(&Job) -> T + 'static) -> JoinHandle<T> {
    let job = job.clone();
    thread::spawn(move || part(&job))
}

impl Job {
    /// Parks, and says whether the job is to run on instead.
    fn park(&self, listen: WakeBits) -> bool {
        self.stack.add();
        self.resume_if(self.state.park(listen) == Park::Woken)
    }

    fn resume_if(&self, won: bool) -> bool {
        if won {
            self.stack.add();
        }
        won
    }
}

#[test]
fn wakers_and_a_cancellation_that_race_the_parking_resume_the_job_once() {
    loom::model(|| {
        let job = job();
        let wake = |job: &Job| job.resume_if(job.state.wake(WakeBits::WAIT) == Woke::Parked);
        let cancel = |job: &Job| job.resume_if(job.state.cancel() == Woke::Parked);
        let others = [beside(&job, wake), beside(&job, wake), beside(&job, cancel)];
        let ran_on = job.park(WakeBits::WAIT.or(WakeBits::NUDGE));
        let resumed = others.map(|other| other.join().unwrap());
        assert_eq!(resumed.into_iter().chain([ran_on]).filter(|&won| won).count(), 1);
        assert!(job.state.is_cancelled() && !job.state.is_parked());
    });
}

#[test]
fn a_second_wake_is_seen_with_the_first_or_ends_the_next_parking() {
    loom::model(|| {
        let job = job();
        assert_eq!(job.state.wake(WakeBits::WAIT), Woke::Nothing);
        let waker = beside(&job, |job| {
            job.news.store(1, Relaxed);
            job.state.wake(WakeBits::WAIT)
        });
        assert_eq!(job.state.take(WakeBits::WAIT), WakeBits::WAIT);
        let seen = job.news.load(Relaxed) == 1;
        let ran_on = job.park(WakeBits::WAIT);
        let resumed = waker.join().unwrap() == Woke::Parked;
        assert!(seen || ran_on || resumed, "the job sleeps on news that it has not seen");
    });
}

#[test]
fn a_wait_leaves_the_wake_up_of_its_task_alone() {
    loom::model(|| {
        let job = job();
        let waker = beside(&job, |job| job.state.wake(WakeBits::POLL));
        assert!(!job.park(WakeBits::WAIT));
        assert_eq!(waker.join().unwrap(), Woke::Nothing);
        assert_eq!(job.state.wake(WakeBits::WAIT), Woke::Parked);
        assert_eq!(job.state.take(WakeBits::WAIT), WakeBits::WAIT);
        assert!(job.park(WakeBits::POLL));
    });
}

/// Finishes as a runner does, and says what it found.
fn finish(job: &Job) -> Finish {
    job.output.add();
    let finish = job.state.finish();
    match finish {
        Finish::Detached => job.output.add(),
        Finish::Watched => job.join_waker.add(),
        Finish::Unwatched => {}
    }
    finish
}

#[test]
fn a_handle_that_keeps_changing_its_waker_gets_the_output_or_a_wake_up() {
    loom::model(|| {
        let job = job();
        let runner = beside(&job, finish);
        let pending = (0..2).all(|_| {
            job.state.claim_join_waker() == Join::Running && {
                job.join_waker.add();
                job.state.publish_join_waker() == Join::Running
            }
        });
        if pending {
            assert_eq!(runner.join().unwrap(), Finish::Watched);
        }
        assert_eq!(job.output.get(), 1);
    });
}

#[test]
fn the_output_of_a_detached_job_is_dropped_once() {
    loom::model(|| {
        let job = job();
        assert_eq!(job.state.publish_join_waker(), Join::Running);
        let runner = beside(&job, finish);
        match job.state.detach() {
            Join::Running => job.join_waker.add(),
            Join::Finished => job.output.add(),
        }
        let _ = runner.join().unwrap();
        assert_eq!((job.output.get(), job.join_waker.get()), (2, 1));
    });
}

/// Uses the job, drops a reference, and frees the job if that was the last.
fn release(job: &Job) {
    job.stack.get();
    if job.state.drop_reference() {
        job.stack.add();
    }
}

#[test]
fn a_runner_that_lets_go_as_it_finishes_leaves_one_owner_and_loses_no_wake_up() {
    for detaches in [false, true] {
        loom::model(move || {
            let job = job();
            let runner = beside(&job, move |job| {
                job.stack.get();
                job.output.add();
                (!job.state.finish_and_let_go()).then(|| (job.state.finish(), release(job)).0)
            });
            let (join, expected) = match detaches {
                true => (job.state.detach(), Finish::Detached),
                false => (job.state.publish_join_waker(), Finish::Watched),
            };
            if join == Join::Finished {
                assert_eq!(job.output.get(), 1);
            }
            release(&job);
            assert_eq!(runner.join().unwrap(), (join == Join::Running).then_some(expected));
            assert_eq!(job.stack.get(), 1);
        });
    }
}

#[test]
fn the_last_reference_frees_the_job_after_every_use() {
    loom::model(|| {
        let job = job();
        let other = beside(&job, release);
        job.state.add_reference();
        let clone = beside(&job, release);
        release(&job);
        [other, clone].into_iter().for_each(|it| it.join().unwrap());
        assert_eq!(job.stack.get(), 1);
    });
}
