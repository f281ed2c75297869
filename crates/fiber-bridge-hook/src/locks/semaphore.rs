//! POSIX semaphores.

use std::io;
use std::sync::LazyLock;

use libc::{c_int, clockid_t, sem_t, timespec};

use super::attribute::Attribute;
use super::deadline::Deadline;
use super::table::{self, may_suspend};
use crate::hook::{errno, fail, hooks, pass};
use crate::thread::interrupt::{Heed, defer_handlers};

static IS_SHARED: LazyLock<Attribute> =
    // SAFETY: the call gets a semaphore, which holds no resource.
    LazyLock::new(|| unsafe {
        Attribute::find(|it, is_set| _ = libc::sem_init(it, is_set.into(), 0))
    });

hooks! {
    fn sem_wait(semaphore: *mut sem_t) -> c_int {
        take(semaphore, Some(Deadline::NEVER))
    }

    fn sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int {
        take(semaphore, Deadline::at(libc::CLOCK_REALTIME, time))
    }

    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int {
        take(semaphore, Deadline::at(clock, time))
    }
}

pub(super) mod post {
    use libc::{c_int, sem_t};

    use crate::hook::hooks;
    use crate::locks::table;

    hooks! {
        everywhere(real):

        fn sem_post(semaphore: *mut sem_t) -> c_int {
            let result = real(semaphore);
            table::wake(semaphore.addr(), 1);
            result
        }
    }
}

/// # Safety
///
/// It must be a semaphore.
unsafe fn take(semaphore: *mut sem_t, deadline: Option<Deadline>) -> io::Result<c_int> {
    let Some(deadline) = deadline else { return pass() };
    // SAFETY: passed on to the caller.
    let attempt = || match unsafe { libc::sem_trywait(semaphore) } {
        0 => Some(0),
        _ => Some(errno()).filter(|&error| error != libc::EAGAIN),
    };
    let answer = match attempt() {
        Some(answer) => answer,
        // SAFETY: passed on to the caller.
        None if unsafe { IS_SHARED.is_set_in(semaphore) } || !may_suspend() => return pass(),
        None => {
            defer_handlers();
            let heed = deadline.time_left().map_or(Heed::SignalsOrRestart, |_| Heed::Signals);
            table::retry_after(
                semaphore.addr(),
                |place| place.wait_heeding(heed, deadline),
                attempt,
            )
        }
    };
    if answer == 0 { Ok(0) } else { fail(answer) }
}
