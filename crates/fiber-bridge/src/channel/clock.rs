//! The clock sends to the receivers of `after`, `at` and `tick`.
//!
//! Nothing is queued in such a channel: a receive reads the clock, and has its message if that is
//! due. A timer runs only while somebody waits, and it wakes one waiter for each message.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::interest::{Interest, admit_or_queue};
use crate::time::{self, Sleep};
use crate::wait_list::{Key, Monitor, WaitList, Wakeups};

pub(super) struct Clock {
    state: Monitor<State>,
    period: Option<Duration>,
}

struct State {
    next: Option<Instant>,
    waiters: WaitList,
    /// The instant for which somebody has undertaken to set the timer, until that fires.
    armed: Option<Instant>,
    timer: Option<Sleep>,
}

impl State {
    fn len(&self, now: Instant) -> usize {
        usize::from(self.next.is_some_and(|due| due <= now))
    }
}

impl Clock {
    pub(super) fn new(first: Instant, period: Option<Duration>) -> Arc<Self> {
        let state = State { next: Some(first), waiters: WaitList::new(), armed: None, timer: None };
        Arc::new(Clock { state: Monitor::new(state), period })
    }

    pub(super) fn len(&self) -> usize {
        let now = time::now();
        self.state.with(|state, _| state.len(now))
    }

    pub(super) fn poll_recv(self: &Arc<Self>, interest: Option<Interest<'_>>) -> Poll<Instant> {
        let waited = interest.as_ref().is_some_and(|it| it.key.is_some());
        self.with(|state, now, wakeups| {
            let len = state.len(now);
            admit_or_queue(&mut state.waiters, len, 1, interest, wakeups).map(|()| {
                let due = state.next.expect("a message is due");
                state.next = self.period.and_then(|period| {
                    // The time that a waiter takes to wake up is not lateness.
                    let on_time = due.checked_add(period).filter(|&next| waited && next > now);
                    on_time.or_else(|| now.checked_add(period))
                });
                due
            })
        })
    }

    /// Is ready if a message is due, and leaves it there.
    pub(super) fn poll_ready(self: &Arc<Self>, interest: Interest<'_>) -> Poll<()> {
        self.with(|state, now, wakeups| {
            let len = state.len(now);
            admit_or_queue(&mut state.waiters, len, 0, Some(interest), wakeups)
        })
    }

    pub(super) fn withdraw(self: &Arc<Self>, key: &mut Option<Key>) {
        self.with(|state, _, wakeups| state.waiters.leave(key, 0, wakeups));
    }

    /// Makes a change, and then sees to it that a timer runs exactly if somebody needs one.
    fn with<R>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant, &mut Wakeups) -> R) -> R {
        let now = time::now();
        let (result, rearm) = self.state.with(|state, wakeups| {
            let result = change(state, now, wakeups);
            let len = state.len(now);
            state.waiters.dispatch(len, wakeups);
            let queued = state.waiters.with(wakeups, |queue, _| queue.totals().queued);
            let wanted = state.next.filter(|_| queued > 0 && len == 0);
            let rearm = (state.armed != wanted).then(|| (wanted, state.timer.take()));
            state.armed = wanted;
            (result, rearm)
        });
        if let Some((Some(due), _stale)) = rearm {
            self.arm(due);
        }
        result
    }

    fn arm(self: &Arc<Self>, due: Instant) {
        let waker = Waker::from(Arc::new(Alarm(Arc::downgrade(self))));
        let mut timer = time::sleep_until(due);
        if Pin::new(&mut timer).poll(&mut Context::from_waker(&waker)).is_ready() {
            return waker.wake();
        }
        let _unused = self.state.with(|state, _| {
            if state.armed == Some(due) { state.timer.replace(timer) } else { Some(timer) }
        });
    }
}

/// Wakes a waiter, who reads the clock and sets the timer again if it has to.
struct Alarm(Weak<Clock>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let Some(clock) = self.0.upgrade() else { return };
        clock.state.with(|state, wakeups| {
            state.armed = None;
            state.waiters.dispatch(1, wakeups);
        });
    }
}
