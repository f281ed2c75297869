//! `pthread_once`. A fiber waits in the table until the routine has returned or thrown.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst, fence};

use libc::{c_int, pthread_once_t};

use super::allocator;
use super::deadline::Deadline;
use super::table::{self, may_suspend};
use crate::forking;
use crate::hook::{aside, hooks, is_on};

/// The two low bits of a `pthread_once_t`. The others count forks while it is in progress.
const IN_PROGRESS: i32 = 1;
const DONE: i32 = 2;

/// It wakes the others also if the routine throws, so that the next can try.
struct WakeAll(usize);

impl Drop for WakeAll {
    fn drop(&mut self) {
        fence(SeqCst);
        table::wake(self.0, usize::MAX);
    }
}

hooks! {
    everywhere(real):

    fn pthread_once(once: *mut pthread_once_t, routine: extern "C-unwind" fn()) -> c_int {
        let state = || AtomicI32::from_ptr(once).load(SeqCst);
        if state() & DONE != 0 {
            return 0;
        }
        // In a forked child, whoever was running the routine may be gone.
        if state() == IN_PROGRESS && is_on() && !forking::is_child() {
            let attempt = || (state() != IN_PROGRESS).then_some(0);
            let wait = || table::retry(once.addr(), Deadline::NEVER, attempt);
            aside(|| (!allocator::may_be_caller() && may_suspend()).then(wait));
        }
        let _wake_all = WakeAll(once.addr());
        real(once, routine)
    }
}
