//! Every interleaving of a worker that goes to sleep, or loses its role, with a job that arrives.
//!
//! Each model takes the steps that `worker` and `search` take, on the real queue, role and counts.
//! It ends with no job queued for a worker that sleeps and has not been woken.

use loom::sync::Arc;
use loom::thread::{self, JoinHandle};

use super::idle::{Idle, Need, Rest, SleepFlag};
use super::queue::{Queue, Queued};
use super::role::{Role, Status, Term};
use crate::job::Priority;

impl super::queue::Prefetch for () {}

impl Queued for () {
    fn birth(&self) -> u64 {
        0
    }

    fn is_bound(&self) -> bool {
        false
    }

    fn is_due(&self) -> bool {
        false
    }

    fn priority(&self) -> Priority {
        Priority::Normal
    }
}

struct Worker {
    role: Role,
    queue: Queue<()>,
    /// Stands for the injector, or for another worker's queue.
    elsewhere: Queue<()>,
    sleep_flag: SleepFlag,
    idle: Idle,
}

/// A busy worker, and its term.
fn worker() -> (Arc<Worker>, Term) {
    let (role, sleep_flag, idle) = (Role::new(), SleepFlag::new(), Idle::new());
    let worker = Worker { role, queue: Queue::new(), elsewhere: Queue::new(), sleep_flag, idle };
    // The first use makes each atomic and lock.
    for queue in [&worker.queue, &worker.elsewhere] {
        let _ = (queue.push(()), queue.pop());
    }
    worker.sleep_flag.clear();
    worker.idle.start_search();
    worker.idle.start_rest(0, Rest::Nap);
    worker.idle.end_rest(0);
    worker.idle.end_search();
    let term = worker.role.claim().unwrap();
    (Arc::new(worker), term)
}

fn beside<T: 'static>(
    worker: &Arc<Worker>,
    part: impl FnOnce(&Worker) -> T + 'static,
) -> JoinHandle<T> {
    let worker = worker.clone();
    thread::spawn(move || part(&worker))
}

impl Worker {
    /// Says whether the thread went as far as sleeping.
    fn goes_to_sleep(&self, term: Term) -> bool {
        if !self.queue.is_empty() || !self.role.go_idle(term) {
            return false;
        }
        self.idle.start_search();
        self.sleep_flag.set();
        self.idle.start_rest(0, Rest::Sleep);
        self.queue.len() + self.elsewhere.stealable() == 0
    }
}

#[test]
fn a_job_for_any_worker_is_seen_or_wakes_one() {
    for need in [Need::Injected, Need::Backlog] {
        loom::model(move || {
            let (worker, term) = worker();
            let sender = beside(&worker, move |worker| {
                let _ = worker.elsewhere.push(());
                worker.idle.call(need).is_some() && worker.sleep_flag.take()
            });
            let sleeps = worker.goes_to_sleep(term);
            assert!(sender.join().unwrap() || !sleeps);
        });
    }
}

#[test]
fn a_bound_job_is_seen_or_wakes_its_worker() {
    loom::model(|| {
        let (worker, term) = worker();
        let sender = beside(&worker, |worker| (worker.queue.push(()), worker.sleep_flag.take()).1);
        let sleeps = worker.goes_to_sleep(term);
        assert!(sender.join().unwrap() || !sleeps);
    });
}

#[test]
fn what_a_job_queues_as_it_loses_its_worker_reaches_the_next_thread() {
    loom::model(|| {
        let (worker, held) = worker();
        let spare = beside(&worker, move |worker| {
            let term = worker.role.hand_over(held).unwrap();
            worker.queue.synchronize();
            worker.goes_to_sleep(term)
        });
        let _ = worker.queue.push(());
        let woke = !worker.role.is_held_in(held) && worker.sleep_flag.take();
        assert!(woke || !spare.join().unwrap());
    });
}

#[test]
fn a_role_has_one_thread_however_a_hand_over_races_with_its_holder() {
    loom::model(|| {
        let (worker, held) = worker();
        let watchdog = beside(&worker, move |worker| worker.role.hand_over(held));
        let caller = beside(&worker, |worker| worker.role.claim());
        if worker.role.go_idle(held) {
            worker.role.go_busy(held);
        }
        worker.role.vacate(held);
        let successors: Vec<_> =
            [watchdog, caller].into_iter().filter_map(|other| other.join().unwrap()).collect();
        match worker.role.get() {
            (_, Status::Vacant) => assert_eq!(successors, []),
            (term, status) => assert_eq!((successors, status), (vec![term], Status::Busy)),
        }
        assert!(!worker.role.is_held_in(held));
    });
}
