//! Waiting for another thread: for its end, for its `pthread_once`, or just for its turn.

use std::time::Duration;

use fiber_bridge::interpose;
use libc::{c_int, c_void, clockid_t, pthread_t, timespec};

use super::allocator;
use super::deadline::{Deadline, LONG_AGO};
use crate::calls::sleep::pause;
use crate::hook::hooks;

const LONGEST_PAUSE: Duration = Duration::from_millis(16);

hooks! {
    fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
        join(thread, result, Some(Deadline::NEVER))
    }

    fn pthread_timedjoin_np(thread: pthread_t, result: *mut *mut c_void, time: *const timespec) -> c_int {
        join(thread, result, Deadline::at(libc::CLOCK_REALTIME, time))
    }

    fn pthread_clockjoin_np(
        thread: pthread_t, result: *mut *mut c_void, clock: clockid_t, time: *const timespec,
    ) -> c_int {
        join(thread, result, Deadline::at(clock, time))
    }

    // Allocators yield while they hold their locks.
    fn sched_yield() -> c_int {
        let may_yield = allocator::is_glibcs() && interpose::may_suspend_in_lock();
        may_yield.then(|| pause(Duration::ZERO)).map(|()| 0)
    }
}

/// Only the kernel wakes a thread's joiner, so a fiber looks again and again.
///
/// # Safety
///
/// As for `pthread_join`, and the hooks must be off.
unsafe fn join(
    thread: pthread_t,
    result: *mut *mut c_void,
    deadline: Option<Deadline>,
) -> Option<c_int> {
    let deadline = deadline.filter(|_| interpose::may_suspend_in_lock())?;
    let mut interval = Duration::from_micros(500);
    loop {
        // SAFETY: passed on to the caller.
        match unsafe { libc::pthread_timedjoin_np(thread, result, &LONG_AGO) } {
            libc::ETIMEDOUT if !deadline.has_passed() => {}
            answer => return Some(answer),
        }
        pause(deadline.time_left().map_or(interval, |left| left.min(interval)));
        interval = (interval * 2).min(LONGEST_PAUSE);
    }
}

/// With `panic = "abort"`, an exception from `std::call_once` could not pass through the hook.
#[cfg(not(panic = "unwind"))]
pub(super) mod once {
    pub(crate) static SYMBOLS: &[&crate::hook::Symbol] = &[];
}

#[cfg(panic = "unwind")]
pub(super) mod once {
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst, fence};

    use libc::{c_int, pthread_once_t};

    use super::{Deadline, allocator, hooks};
    use crate::forking;
    use crate::hook::{aside, is_on};
    use crate::locks::table::{self, may_suspend};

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
}
