//! These timers call a closure back.
//!
//! Each is a task, which holds no stack while it waits, and starts a fiber for each call.

use std::fmt;
use std::future::poll_fn;
use std::ops::{ControlFlow, Deref};
use std::panic::{self, Location};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::task::AtomicWaker;

use super::{Interval, Sleep, interval, sleep};
use crate::context::{Call, JobKind, Options, Plan};
use crate::runtime::{Handle, current};
use crate::sys::lock::Mutex;

/// How soon a call is tried again if its fiber was refused.
const RETRY: Duration = Duration::from_millis(10);

/// Calls `callback` in a fiber when `delay` has passed.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::{BlockingGet, Promise, time};
///
/// let (promise, future) = Promise::pair();
/// time::after(Duration::from_millis(1), || promise.set_value("ring"));
/// assert_eq!(future.blocking_get(), Ok("ring"));
/// ```
///
/// # Panics
///
/// As for [`Handle::current`].
#[track_caller]
pub fn after(delay: Duration, callback: impl FnOnce() + Send + 'static) -> Timer {
    let mut callback = Some(callback);
    Timer::start(Schedule::Once(sleep(delay)), move || {
        callback.take().into_iter().for_each(|callback| callback());
        ControlFlow::Break(())
    })
}

/// Calls `callback` in a fiber every `period`, first when one has passed.
///
/// Calls never overlap: ticks that pass during one are skipped as in [`interval`]. A panic in the
/// callback stops the timer.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use fiber_bridge::time;
///
/// let (beat, beats) = mpsc::channel();
/// let timer = time::every(Duration::from_millis(1), move || _ = beat.send(()));
/// assert_eq!(beats.iter().take(3).count(), 3);
/// timer.cancel();
/// ```
///
/// # Panics
///
/// If `period` is zero, and as for [`Handle::current`].
#[track_caller]
pub fn every(period: Duration, mut callback: impl FnMut() + Send + 'static) -> Timer {
    Timer::start(Schedule::every(period), move || {
        callback();
        ControlFlow::Continue(())
    })
}

/// [`after`] for a callback that belongs to `owner`, and is not called if that is gone.
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
/// use fiber_bridge::{BlockingGet, Promise, time};
///
/// let (session, (promise, expired)) = (Arc::new("ada"), Promise::pair());
/// time::after_weak(Duration::ZERO, Arc::downgrade(&session), |user| promise.set_value(*user));
/// assert_eq!(expired.blocking_get(), Ok("ada"));
/// ```
#[track_caller]
pub fn after_weak<T: Send + Sync + ?Sized + 'static>(
    delay: Duration,
    owner: Weak<T>,
    callback: impl FnOnce(Arc<T>) + Send + 'static,
) -> Timer {
    after(delay, move || owner.upgrade().map_or((), callback))
}

/// [`every`] for a callback that belongs to `owner`. The timer stops at the first tick after that
/// is gone.
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
/// use fiber_bridge::{fiber, sync::Mutex, test, time};
///
/// test::run_paused(|| {
///     let (cache, minute) = (Arc::new(Mutex::new(vec!["stale"])), Duration::from_secs(60));
///     let sweeper = time::every_weak(minute, Arc::downgrade(&cache), |it| it.lock().clear());
///     drop(cache);
///     fiber::sleep(2 * minute);
///     assert!(!sweeper.is_set());
/// });
/// ```
#[track_caller]
pub fn every_weak<T: Send + Sync + ?Sized + 'static>(
    period: Duration,
    owner: Weak<T>,
    mut callback: impl FnMut(Arc<T>) + Send + 'static,
) -> Timer {
    Timer::start(Schedule::every(period), move || {
        owner.upgrade().map(&mut callback).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    })
}

/// Cancels or resets a timer of [`after`] or [`every`]. Dropping it leaves the timer running.
///
/// ```
/// use std::time::Duration;
///
/// let watchdog = fiber_bridge::time::after(Duration::from_secs(600), || eprintln!("stuck"));
/// assert!(watchdog.reset(Duration::from_secs(600)) && watchdog.cancel());
/// assert!(!watchdog.is_set());
/// ```
#[derive(Clone)]
pub struct Timer(Arc<Shared>);

struct Shared {
    /// `None` once the timer has stopped.
    schedule: Mutex<Option<Schedule>>,
    task: AtomicWaker,
    runtime: Handle,
}

enum Schedule {
    Once(Sleep),
    Every(Interval),
}

impl Schedule {
    #[track_caller]
    fn every(period: Duration) -> Schedule {
        let mut ticks = interval(period);
        ticks.reset();
        Schedule::Every(ticks)
    }
}

impl Timer {
    #[track_caller]
    fn start(
        schedule: Schedule,
        callback: impl FnMut() -> ControlFlow<()> + Send + 'static,
    ) -> Timer {
        // A shutdown that ends a repeating timer has lost nothing.
        let options =
            Options { daemon: matches!(schedule, Schedule::Every(_)), ..Options::default() };
        let (schedule, runtime) = (Mutex::new(Some(schedule)), Handle::current());
        let timer = Timer(Arc::new(Shared { schedule, task: AtomicWaker::new(), runtime }));
        let stopper = scopeguard::guard(timer.clone(), |timer| _ = timer.cancel());
        let task = drive(stopper, callback, Location::caller());
        timer.0.runtime.spawn_planned(task, Plan::new(JobKind::Task).with(options));
        timer
    }

    /// Stops the timer, and says whether it was still set. A call that is due already goes ahead.
    /// [`Timer`] has an example.
    pub fn cancel(&self) -> bool {
        let was_set = self.0.schedule.lock().take().is_some();
        self.0.task.wake();
        was_set
    }

    /// Starts the timer afresh from now, with `time` as its delay or its period. It does nothing
    /// and returns `false` if the timer has stopped. [`Timer`] has an example.
    ///
    /// # Panics
    ///
    /// If that would make the period zero.
    #[track_caller]
    pub fn reset(&self, time: Duration) -> bool {
        let was_set = self.0.runtime.enter(|| {
            let mut schedule = self.0.schedule.lock();
            match &mut *schedule {
                Some(Schedule::Once(delay)) => *delay = sleep(time),
                Some(ticks) => *ticks = Schedule::every(time),
                None => {}
            }
            schedule.is_some()
        });
        self.0.task.wake();
        was_set
    }

    /// Whether a call is still to become due. [`Timer`] has an example.
    pub fn is_set(&self) -> bool {
        self.0.schedule.lock().is_some()
    }

    /// Ready with `true` when a call is due, and with `false` when none will be.
    fn poll_due(&self, cx: &mut Context<'_>) -> Poll<bool> {
        self.0.task.register(cx.waker());
        let mut schedule = self.0.schedule.lock();
        match &mut *schedule {
            Some(Schedule::Once(delay)) => {
                ready!(Pin::new(delay).poll(cx));
                *schedule = None;
            }
            Some(Schedule::Every(ticks)) => _ = ready!(ticks.poll_tick(cx)),
            None => return Poll::Ready(false),
        }
        Poll::Ready(true)
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("set", &self.is_set()).finish()
    }
}

/// The timer's task. `timer` is a guard, which stops it however the task ends.
async fn drive<F>(timer: impl Deref<Target = Timer>, callback: F, site: &'static Location<'static>)
where
    F: FnMut() -> ControlFlow<()> + Send + 'static,
{
    // Shared with each fiber, so that one which is refused does not take the callback with it.
    let slot = Arc::new(Mutex::new(Some(callback)));
    let timer = &*timer;
    while poll_fn(|cx| timer.poll_due(cx)).await {
        for attempt in 0_u64.. {
            let slot = slot.clone();
            // The callback may wait, which nothing does under one of the runtime's own locks.
            let call = move || {
                let mut callback = slot.lock().take().expect("calls do not overlap");
                let flow = callback();
                *slot.lock() = Some(callback);
                flow
            };
            let plan = Plan { site, ..Plan::new(JobKind::Fiber) };
            match current::spawn(Call::new(call), plan).await {
                Ok(ControlFlow::Continue(())) => break,
                Err(error) if error.is_refused() => {
                    if attempt == 0 {
                        crate::warn::warn(format_args!("the timer set at {site} is late: {error}"));
                    }
                    sleep(RETRY).await;
                }
                // Nobody joins this task, so the panic still counts as one that nobody has joined.
                Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
                Ok(ControlFlow::Break(())) | Err(_) => return,
            }
        }
    }
}
