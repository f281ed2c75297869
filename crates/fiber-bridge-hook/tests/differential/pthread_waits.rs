//! Semaphores, barriers, `pthread_once` and joins.

use std::os::unix::thread::JoinHandleExt;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use fiber_bridge::runtime::JobState;
use fiber_bridge::{Handle, fiber};
use libc::*;

use crate::harness::*;
use crate::pthread::{Object, code, soon};
use crate::sys::call;

unsafe extern "C" {
    fn sem_clockwait(_: *mut sem_t, _: clockid_t, _: *const timespec) -> c_int;
    fn pthread_clockjoin_np(
        _: pthread_t,
        _: *mut *mut c_void,
        _: clockid_t,
        _: *const timespec,
    ) -> c_int;
}

fn semaphore(value: u32) -> Object<sem_t> {
    Object::new(|it| code!(sem_init(it, 0, value)))
}

#[test]
fn a_semaphore_admits_one_waiter_for_each_post() {
    let seen = alike(|| {
        let semaphore = semaphore(0);
        let crowd = [(); 10].map(|()| blocked_in(move || call!(sem_wait(semaphore.get()))));
        let post = move || (0..11).map(|_| code!(sem_post(semaphore.get()))).sum::<c_int>();
        let (posted, crowd) = (thread::spawn(post).join().unwrap(), crowd.map(Party::join));
        let timed = || call!(sem_timedwait(semaphore.get(), &soon(CLOCK_REALTIME)));
        let steady =
            || code!(sem_clockwait(semaphore.get(), CLOCK_MONOTONIC, &soon(CLOCK_MONOTONIC)));
        (posted, crowd, timed(), timing_out(timed), timing_out(steady))
    });
    assert_eq!(seen, (0, [Ok(0); 10], Ok(0), Err(ETIMEDOUT), -1));
}

#[test]
fn a_signal_handler_posts_a_semaphore() {
    static POSTED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn post(_: c_int) {
        code!(sem_post(std::ptr::with_exposed_provenance_mut(POSTED.load(SeqCst))));
    }

    let seen = alike(|| {
        let semaphore = semaphore(0);
        POSTED.store(semaphore.get().expose_provenance(), SeqCst);
        code!(signal(SIGUSR2, post as *const () as usize));
        let crowd = [(); 3].map(|()| blocked_in(move || call!(sem_wait(semaphore.get()))));
        ([(); 3].map(|()| code!(raise(SIGUSR2))), crowd.map(Party::join))
    });
    assert_eq!(seen, ([0; 3], [Ok(0); 3]));
}

#[test]
fn threads_and_fibers_never_exceed_a_semaphore() {
    let seen = alike(|| {
        let (semaphore, inside) = (semaphore(3), AtomicUsize::new(0));
        let visit = move || {
            code!(sem_wait(semaphore.get()));
            let others = inside.fetch_add(1, SeqCst);
            thread::yield_now();
            inside.fetch_sub(1, SeqCst);
            code!(sem_post(semaphore.get())) == 0 && others < 3
        };
        mixed_crowd(16, move |_| (0..200).all(|_| visit()))
    });
    assert_eq!(seen, [true; 16]);
}

fn barrier(count: u32) -> Object<pthread_barrier_t> {
    Object::new(|it| code!(pthread_barrier_init(it, null(), count)))
}

#[test]
fn a_barrier_may_be_destroyed_by_the_first_to_leave() {
    let seen = alike(|| {
        let barrier = barrier(6);
        let wait = move || code!(pthread_barrier_wait(barrier.get()));
        let (crowd, own) = ([(); 5].map(|()| blocked_in(wait)), wait());
        let destroyed = code!(pthread_barrier_destroy(barrier.get()));
        code!(barrier.get().write_bytes(0, 1));
        (destroyed, own + crowd.map(Party::join).iter().sum::<c_int>())
    });
    assert_eq!(seen, (0, PTHREAD_BARRIER_SERIAL_THREAD));
}

#[test]
fn threads_and_fibers_go_through_a_barrier_in_rounds() {
    let seen = alike(|| {
        let (barrier, arrivals) = (barrier(11), Arc::new(AtomicUsize::new(0)));
        let serials = mixed_crowd(11, move |_| {
            let pass = |round| {
                arrivals.fetch_add(1, SeqCst);
                let answer = code!(pthread_barrier_wait(barrier.get()));
                assert_eq!(
                    arrivals.load(SeqCst) / 11,
                    round,
                    "all have come, and not all have gone on"
                );
                answer == PTHREAD_BARRIER_SERIAL_THREAD
            };
            (1..=100).filter(|&round| pass(round)).count()
        });
        serials.iter().sum::<usize>()
    });
    assert_eq!(seen, 100);
}

#[test]
fn callers_of_once_wait_for_the_routine() {
    static GATE: AtomicUsize = AtomicUsize::new(0);
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn routine() {
        code!(sem_wait(std::ptr::with_exposed_provenance_mut(GATE.load(SeqCst))));
        RUNS.fetch_add(1, SeqCst);
    }

    let seen = alike(|| {
        let (once, gate) = (Object::<pthread_once_t>::new(|_| 0), semaphore(0));
        GATE.store(gate.get().expose_provenance(), SeqCst);
        RUNS.store(0, SeqCst);
        let call = move || (code!(pthread_once(once.get(), routine)), RUNS.load(SeqCst));
        let crowd = [(); 10].map(|()| blocked_in(call));
        code!(sem_post(gate.get()));
        crowd.map(Party::join)
    });
    assert_eq!(seen, [(0, 1); 10]);
}

#[test]
fn a_join_waits_times_out_and_refuses_itself() {
    let seen = alike(|| {
        let (go, gone) = mpsc::channel();
        let thread = thread::spawn(move || gone.recv());
        let id = thread.as_pthread_t();
        let refusals = [
            timing_out(|| code!(pthread_timedjoin_np(id, null_mut(), &soon(CLOCK_REALTIME)))),
            timing_out(|| {
                code!(pthread_clockjoin_np(id, null_mut(), CLOCK_MONOTONIC, &soon(CLOCK_MONOTONIC)))
            }),
            code!(pthread_join(pthread_self(), null_mut())),
        ];
        when_blocked(move || go.send(7));
        (refusals, thread.join().unwrap())
    });
    assert_eq!(seen, ([ETIMEDOUT, ETIMEDOUT, EDEADLK], Ok(7)));
}

#[test]
fn a_spinner_lets_the_holder_run() {
    let seen = alike(|| {
        let lock = Object::new(|it| code!(pthread_spin_init(it, 0)));
        let visit = move || code!(pthread_spin_lock(lock.get()) | pthread_spin_unlock(lock.get()));
        code!(pthread_spin_lock(lock.get()));
        let has_come = Arc::new(AtomicBool::new(false));
        let coming = has_come.clone();
        let spinner = when_blocked(move || {
            coming.store(true, SeqCst);
            visit()
        });
        while !has_come.load(SeqCst) {
            thread::sleep(BRIEF);
        }
        // The spinner is in the worker's queue, and not on a thread that has lost the worker.
        let is_queued = || Handle::current().jobs().iter().any(|job| job.state == JobState::Ready);
        (!fiber::is_fiber() || is_queued(), code!(pthread_spin_unlock(lock.get())) | spinner.join())
    });
    assert_eq!(seen, (true, 0));
}
