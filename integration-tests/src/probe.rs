//! Ways to see what happened inside a job, and to put events in order.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fiber_bridge::runtime::JobState;
use fiber_bridge::{Handle, JoinHandle, Runtime, fiber, time};

use crate::{eventually, progresses_until};

/// Counts events. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    pub fn new() -> Count {
        Count::default()
    }

    pub fn bump(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// A value whose drop is counted.
    pub fn token(&self) -> Token {
        Token(self.clone())
    }

    /// Holds this thread, worker or not, until the count has reached `target`.
    #[track_caller]
    pub fn reaches(&self, target: usize) {
        progresses_until(&format!("a count reached {target}"), || self.get(), |now| now >= target);
    }

    /// Counts the polls of `future`.
    pub fn polls<F: Future>(&self, future: F) -> CountPolls<F> {
        CountPolls(self.clone(), Box::pin(future))
    }
}

#[derive(Debug)]
pub struct Token(Count);

impl Drop for Token {
    fn drop(&mut self) {
        self.0.bump();
    }
}

#[derive(Debug)]
pub struct CountPolls<F>(Count, Pin<Box<F>>);

impl<F: Future> Future for CountPolls<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.0.bump();
        self.1.as_mut().poll(cx)
    }
}

/// Calls a closure when it is dropped.
#[derive(Debug)]
pub struct OnDrop<F: FnOnce()>(Option<F>);

pub fn on_drop<F: FnOnce()>(closure: F) -> OnDrop<F> {
    OnDrop(Some(closure))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

pub fn runtime(workers: usize) -> Runtime {
    Runtime::builder().workers(workers).build().unwrap()
}

/// Blocks until the wait is interrupted.
pub fn wait_forever() {
    fiber::block_on(std::future::pending::<()>());
}

/// Never ends, and drops `value` when it is dropped.
pub async fn hold_forever<T>(value: T) {
    let _held = value;
    std::future::pending().await
}

/// Holds this thread until `job` is parked.
#[track_caller]
pub fn until_waiting<T>(runtime: &Handle, job: &JoinHandle<T>) {
    eventually("the job waited", || {
        let jobs = runtime.jobs();
        jobs.iter().any(|info| info.id == job.id() && matches!(info.state, JobState::Waiting(_)))
    });
}

/// Keeps the only worker of a runtime from running any job until the value is dropped.
///
/// A job that did so would lose the worker to another thread, so this is done by a timer's waker.
pub fn hold_back(runtime: &Runtime) -> impl Drop + Send + use<> {
    struct Holder(mpsc::Sender<bool>, Mutex<mpsc::Receiver<()>>);

    impl Wake for Holder {
        fn wake(self: Arc<Self>) {
            let is_worker = fiber::current_worker().is_some();
            self.0.send(is_worker).unwrap();
            let _released = is_worker.then(|| self.1.lock().unwrap().recv());
        }
    }

    assert_eq!(runtime.handle().workers(), 1);
    loop {
        let ((woken, was_woken), (release, released)) = (mpsc::channel(), mpsc::channel());
        let waker = Waker::from(Arc::new(Holder(woken, Mutex::new(released))));
        let mut timer = time::sleep(Duration::from_millis(2));
        let poll = || Pin::new(&mut timer).poll(&mut Context::from_waker(&waker));
        // The watchdog fires the timers of a worker that is slow.
        if runtime.handle().enter(poll).is_pending() && was_woken.recv().unwrap() {
            return on_drop(move || drop(release));
        }
    }
}

/// The kernel thread that the caller is on.
pub fn kernel_thread() -> i64 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

/// Whether the suite is being run with a kernel thread for each job that waits.
pub fn on_kernel_threads() -> bool {
    !crate::target::HAS_IDENTITIES || asks_for_kernel_threads()
}

/// Whether the environment demands that, whatever the platform and the settings.
pub fn asks_for_kernel_threads() -> bool {
    std::env::var_os("FIBER_BRIDGE_KERNEL_THREADS").is_some_and(|setting| setting == "1")
}

/// How many jobs a test parks that would like to park `wanted`. Systems allow few kernel threads.
pub fn crowd(wanted: usize) -> usize {
    if on_kernel_threads() { wanted.min(2000) } else { wanted }
}

/// Has a job on that worker hold its thread until the value is dropped.
pub fn occupy(runtime: &Runtime, worker: usize) -> impl Drop + Send + use<> {
    let steps = Count::new();
    let seen = steps.clone();
    let hold = move || {
        seen.bump();
        seen.reaches(2);
    };
    fiber::Builder::new().name("occupier").worker(worker).spawn_on(runtime.handle(), hold).unwrap();
    steps.reaches(1);
    steps.token()
}

/// The text of a panic.
pub fn message(payload: Box<dyn std::any::Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => payload.downcast_ref::<&str>().expect("a panic with text").to_string(),
    }
}
