//! Calls other executors' wakers on a thread of its own, in a program whose locks are hooked.
//!
//! Such a waker may take a lock, and there a suspended fiber may hold that or be next in line for
//! it. A worker that waited for it between two jobs could not be replaced, and the fiber would
//! never run. The thread starts when it is needed, and ends when it has been idle for a while.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{mem, panic, thread};

use crate::job;
use crate::sys::lock::Mutex;
use crate::sys::{Parker, critical};

const KEEP_ALIVE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Relay {
    state: Mutex<State>,
    parker: Parker,
}

#[derive(Default)]
struct State {
    wakers: Vec<Waker>,
    has_thread: bool,
}

impl Relay {
    /// Takes the foreign wakers out of `wakers`, unless no thread can be had for them.
    pub(super) fn take_foreign(self: &Arc<Self>, wakers: &mut Vec<Waker>) {
        if !critical::are_counted() || wakers.iter().all(job::is_job_waker) {
            return;
        }
        let mut state = self.state.lock();
        if !state.has_thread {
            let (relay, builder) = (self.clone(), thread::Builder::new());
            state.has_thread =
                critical::start_thread(builder.name("fiber-wakers".into()), move || relay.run())
                    .is_ok();
        }
        if state.has_thread {
            state.wakers.extend(wakers.extract_if(.., |waker| !job::is_job_waker(waker)));
            drop(state);
            self.parker.unpark();
        }
    }

    fn run(&self) {
        let mut wakers = Vec::new();
        loop {
            let was_called = self.parker.park_for(Some(KEEP_ALIVE));
            let mut state = self.state.lock();
            mem::swap(&mut state.wakers, &mut wakers);
            if wakers.is_empty() && !was_called {
                state.has_thread = false;
                return;
            }
            drop(state);
            wake_all(&mut wakers);
        }
    }
}

pub(super) fn wake_all(wakers: &mut Vec<Waker>) {
    for waker in wakers.drain(..) {
        // Another executor's waker may panic. The hook reports that, and the others must go on.
        if let Err(payload) = panic::catch_unwind(|| waker.wake()) {
            mem::forget(payload);
        }
    }
}
