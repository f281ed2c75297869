//! pthread read-write locks. Readers wait at a lock's address, and writers at the next.

use std::sync::LazyLock;

use libc::{c_int, pthread_rwlock_t};

use super::attribute::{Attribute, attribute};
use super::deadline::{Deadline, LONG_AGO};
use super::{allocator, may_suspend, table};
use crate::hook::hooks;

const PREFER_WRITER_NONRECURSIVE: c_int = 2;

static IS_SHARED: LazyLock<Attribute> = attribute!(
    libc::pthread_rwlockattr_init,
    libc::pthread_rwlockattr_setpshared,
    libc::PTHREAD_PROCESS_SHARED,
    libc::pthread_rwlock_init
);
/// Such a lock has to know that a writer is waiting.
static PREFERS_WRITERS: LazyLock<Attribute> = attribute!(
    libc::pthread_rwlockattr_init,
    libc::pthread_rwlockattr_setkind_np,
    PREFER_WRITER_NONRECURSIVE,
    libc::pthread_rwlock_init
);

unsafe extern "C" {
    fn pthread_rwlock_timedrdlock(
        lock: *mut pthread_rwlock_t,
        time: *const libc::timespec,
    ) -> c_int;
    fn pthread_rwlock_timedwrlock(
        lock: *mut pthread_rwlock_t,
        time: *const libc::timespec,
    ) -> c_int;
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

pub(super) mod waits {
    use libc::{CLOCK_REALTIME, c_int, clockid_t, pthread_rwlock_t, timespec};

    use super::Access::{Read, Write};
    use super::{Deadline, acquire, hooks};

    hooks! {
        fn pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t) -> c_int {
            acquire(lock, Read, Some(Deadline::NEVER))
        }

        fn pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t) -> c_int {
            acquire(lock, Write, Some(Deadline::NEVER))
        }

        fn pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
            acquire(lock, Read, Deadline::at(CLOCK_REALTIME, time))
        }

        fn pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
            acquire(lock, Write, Deadline::at(CLOCK_REALTIME, time))
        }

        fn pthread_rwlock_clockrdlock(
            lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec,
        ) -> c_int {
            acquire(lock, Read, Deadline::at(clock, time))
        }

        fn pthread_rwlock_clockwrlock(
            lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec,
        ) -> c_int {
            acquire(lock, Write, Deadline::at(clock, time))
        }
    }
}

hooks! {
    everywhere(real):

    fn pthread_rwlock_unlock(lock: *mut pthread_rwlock_t) -> c_int {
        let result = real(lock);
        if allocator::is_glibcs() {
            table::wake(lock.addr(), usize::MAX);
            table::wake(lock.addr() + 1, 1);
        }
        result
    }
}

/// Returns `None` if the real call has to wait.
///
/// # Safety
///
/// It must be a lock, and the hooks must be off.
unsafe fn acquire(
    lock: *mut pthread_rwlock_t,
    access: Access,
    deadline: Option<Deadline>,
) -> Option<c_int> {
    let deadline = deadline.filter(|_| allocator::is_glibcs())?;
    let attempt = || {
        // SAFETY: passed on to the caller.
        let answer = unsafe {
            match access {
                Access::Read => libc::pthread_rwlock_tryrdlock(lock),
                Access::Write => libc::pthread_rwlock_trywrlock(lock),
            }
        };
        (answer != libc::EBUSY).then_some(answer)
    };
    if let Some(answer) = attempt() {
        return Some(answer);
    }
    // SAFETY: passed on to the caller.
    let answer = unsafe {
        if IS_SHARED.is_set_in(lock) || PREFERS_WRITERS.is_set_in(lock) || !may_suspend() {
            return None;
        }
        match access {
            Access::Read => pthread_rwlock_timedrdlock(lock, &LONG_AGO),
            Access::Write => pthread_rwlock_timedwrlock(lock, &LONG_AGO),
        }
    };
    Some(match answer {
        libc::ETIMEDOUT => table::retry(lock.addr() + access as usize, deadline, attempt),
        answer => answer,
    })
}
