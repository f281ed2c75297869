//! The two places where a case runs, and the ways in which it starts a second party there.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use fiber_bridge::runtime::{JobInfo, JobState};
use fiber_bridge::{Handle, Runtime, fiber};
use integration_tests::{eventually, with_deadline};

/// Long enough to be waited for, and short enough to be waited out.
pub const BRIEF: Duration = Duration::from_millis(20);

/// Runs `case` in both places, and returns the result on which they agree.
///
/// A second party starts once the fiber is suspended, so a case hangs if its call holds a thread.
#[track_caller]
pub fn alike<T>(case: impl Fn() -> T + Clone + Send + 'static) -> T
where
    T: Debug + PartialEq + Send + 'static,
{
    // Cases would see one another's children, which also keep closed descriptors open for a moment.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);

    let on_thread = with_deadline(case.clone());
    let in_fiber = with_deadline(|| {
        let runtime = Runtime::builder().workers(1).build().unwrap();
        let result = runtime.spawn_fiber(hooked(case)).join();
        let worker = &runtime.handle().metrics().workers[0];
        assert!(result.is_err() || (worker.descriptors, worker.timers) == (0, 0), "{worker:?}");
        result.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
    });
    assert_eq!(in_fiber, on_thread, "the hook (left) differs from the kernel (right)");
    on_thread
}

fn hooked<T>(body: impl FnOnce() -> T) -> impl FnOnce() -> T {
    || fiber_bridge_hook::enable(body)
}

/// Another thread, or another hooked fiber on the same worker.
pub enum Party<T> {
    Thread(thread::JoinHandle<T>),
    Fiber(fiber_bridge::JoinHandle<T>),
}

impl<T> Party<T> {
    pub fn join(self) -> T {
        match self {
            Party::Thread(thread) => thread.join().unwrap(),
            Party::Fiber(fiber) => fiber.join().unwrap(),
        }
    }
}

/// Runs `act` once the caller has blocked, or in a fiber has suspended.
pub fn when_blocked<T: Send + 'static>(act: impl FnOnce() -> T + Send + 'static) -> Party<T> {
    if !fiber::is_fiber() {
        return when_held(act);
    }
    let caller = fiber::current();
    Party::Fiber(fiber::spawn(move || {
        until_suspended(&caller);
        hooked(act)()
    }))
}

/// Runs `act` on a thread once the caller's kernel thread has blocked.
pub fn when_held<T: Send + 'static>(act: impl FnOnce() -> T + Send + 'static) -> Party<T> {
    let (caller, (go, gone)) = (thread_id(), mpsc::channel());
    let thread = thread::spawn(move || {
        gone.recv().unwrap();
        until_blocked(caller);
        act()
    });
    go.send(()).unwrap();
    Party::Thread(thread)
}

/// Starts `act`, and returns once that has blocked.
pub fn blocked_in<T: Send + 'static>(act: impl FnOnce() -> T + Send + 'static) -> Party<T> {
    let (started, has_started) = fiber_bridge::Promise::pair();
    let act = move || {
        started.set_value((thread_id(), fiber::current()));
        act()
    };
    if fiber::is_fiber() {
        let fiber = fiber::spawn(hooked(act));
        until_suspended(&fiber::block_on(has_started).unwrap().1);
        return Party::Fiber(fiber);
    }
    let thread = thread::spawn(act);
    until_blocked(fiber::block_on(has_started).unwrap().0);
    Party::Thread(thread)
}

fn thread_id() -> libc::pid_t {
    // SAFETY: the call has no preconditions.
    unsafe { libc::gettid() }
}

/// It also returns if the job has ended.
fn until_suspended(job: &fiber::Fiber) {
    let is_awake = |it: &JobInfo| it.id == job.id() && !matches!(it.state, JobState::Waiting(_));
    while Handle::current().jobs().iter().any(is_awake) {
        fiber::yield_now();
    }
}

fn until_blocked(thread: libc::pid_t) {
    eventually("the thread blocks", || {
        let stat = fs::read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.starts_with('S')
    });
}

/// The result of a call that must take [`BRIEF`], less the kernel's rounding to a tick.
#[track_caller]
pub fn timing_out<T>(call: impl FnOnce() -> T) -> T {
    let turns = || fiber::is_fiber().then(|| Handle::current().metrics().workers[0].turns);
    let before = turns();
    let start = Instant::now();
    let result = call();
    assert!(start.elapsed() >= BRIEF / 2, "it returned after {:?}", start.elapsed());
    assert!(before.is_none() || turns() > before, "it held its thread");
    result
}

/// Runs `body` in `count` parties at once, of which every fourth is a real thread in both places.
pub fn mixed_crowd<T: Send + 'static>(
    count: usize,
    body: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Vec<T> {
    let body = Arc::new(body);
    let runtime = fiber::is_fiber().then(|| Runtime::builder().workers(3).build().unwrap());
    let start = |index| {
        let body = body.clone();
        match runtime.as_ref().filter(|_| index % 4 != 0) {
            Some(runtime) => Party::Fiber(runtime.spawn_fiber(hooked(move || body(index)))),
            None => Party::Thread(thread::spawn(move || body(index))),
        }
    };
    (0..count).map(start).collect::<Vec<_>>().into_iter().map(Party::join).collect()
}

/// Runs `act` on a real thread once the caller has blocked, or in a fiber has suspended.
pub fn from_thread<T: Send + 'static>(act: impl FnOnce() -> T + Send + 'static) -> Party<T> {
    when_blocked(|| thread::spawn(act).join().unwrap())
}
