//! pthread read-write locks. Readers wait at a lock's address, and writers at the next.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{CLOCK_REALTIME, c_int, clockid_t, pthread_rwlock_t, timespec};

use super::allocator;
use super::attribute::{Attribute, attribute};
use super::deadline::{Deadline, LONG_AGO};
use super::proxy::{self, Effect};
use super::table::{self, may_suspend};
use crate::hook::{enter, hand_over, hooks, is_on, or_abort};

const PREFER_WRITER_NONRECURSIVE: c_int = 2;

/// glibc hands a lock straight to a thread that waits, whereas a fiber only tries again, and may lose
/// each time. After so many tries it therefore waits in glibc too. It makes two for each wake-up.
const MOST_TRIES: u32 = 8;
/// Whether a fiber is doing that, by address modulo the length. So a crowd takes one kernel thread.
static QUEUED: [AtomicBool; 251] = [const { AtomicBool::new(false) }; _];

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
    #[link_name = "pthread_rwlock_timedrdlock"]
    fn read_by(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int;
    #[link_name = "pthread_rwlock_timedwrlock"]
    fn write_by(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int;
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

hooks! {
    everywhere(real):

    fn pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t) -> c_int {
        acquire(lock, Access::Read, || Some(Deadline::NEVER), move || real(lock))
    }

    fn pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t) -> c_int {
        acquire(lock, Access::Write, || Some(Deadline::NEVER), move || real(lock))
    }

    fn pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
        acquire(lock, Access::Read, || Deadline::at(CLOCK_REALTIME, time), || real(lock, time))
    }

    fn pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
        acquire(lock, Access::Write, || Deadline::at(CLOCK_REALTIME, time), || real(lock, time))
    }

    fn pthread_rwlock_clockrdlock(
        lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec,
    ) -> c_int {
        acquire(lock, Access::Read, || Deadline::at(clock, time), || real(lock, clock, time))
    }

    fn pthread_rwlock_clockwrlock(
        lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec,
    ) -> c_int {
        acquire(lock, Access::Write, || Deadline::at(clock, time), || real(lock, clock, time))
    }

    fn pthread_rwlock_tryrdlock(lock: *mut pthread_rwlock_t) -> c_int {
        as_owner(lock, Effect::Takes, move || real(lock))
    }

    fn pthread_rwlock_trywrlock(lock: *mut pthread_rwlock_t) -> c_int {
        as_owner(lock, Effect::Takes, move || real(lock))
    }

    fn pthread_rwlock_unlock(lock: *mut pthread_rwlock_t) -> c_int {
        let result = as_owner(lock, Effect::Releases, move || real(lock));
        table::wake(lock.addr(), usize::MAX);
        table::wake(lock.addr() + 1, 1);
        result
    }
}

/// Makes the real call on the thread that glibc is to take for the lock's owner. A lock knows its
/// writer, so one that other processes share needs a real thread id.
///
/// # Safety
///
/// It must be a lock, and `real` must be one of glibc's calls on it.
#[inline(always)]
unsafe fn as_owner(
    lock: *mut pthread_rwlock_t,
    effect: Effect,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { if IS_SHARED.is_set_in(lock) { proxy::call(effect, real) } else { real() } }
}

/// # Safety
///
/// As for [`as_owner`].
#[inline(always)]
unsafe fn acquire(
    lock: *mut pthread_rwlock_t,
    access: Access,
    deadline: impl FnOnce() -> Option<Deadline>,
    real: impl FnOnce() -> c_int + Copy,
) -> c_int {
    // SAFETY: passed on to the caller, and `enter` turns the hooks off.
    unsafe {
        if IS_SHARED.is_set_in(lock) || !is_on() {
            return as_owner(lock, Effect::Takes, real);
        }
        enter(|| or_abort(|| wait(lock, access, deadline()?, real)), real)
    }
}

/// Returns `None` if the real call has to wait.
///
/// # Safety
///
/// It must be a lock, and the hooks must be off.
#[inline(never)]
unsafe fn wait(
    lock: *mut pthread_rwlock_t,
    access: Access,
    deadline: Deadline,
    real: impl FnOnce() -> c_int + Copy,
) -> Option<c_int> {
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
        if PREFERS_WRITERS.is_set_in(lock) || allocator::may_be_caller() || !may_suspend() {
            return None;
        }
        match access {
            Access::Read => read_by(lock, &LONG_AGO),
            Access::Write => write_by(lock, &LONG_AGO),
        }
    };
    if answer != libc::ETIMEDOUT {
        return Some(answer);
    }
    let (address, mut tries) = (lock.addr() + access as usize, 0);
    let queued = &QUEUED[address % QUEUED.len()];
    let answer = table::retry(address, deadline, || {
        tries += 1;
        let is_starving = || tries > MOST_TRIES && !queued.swap(true, Relaxed);
        attempt().or_else(|| is_starving().then_some(libc::EBUSY))
    });
    if answer != libc::EBUSY {
        return Some(answer);
    }
    hand_over();
    let answer = real();
    queued.store(false, Relaxed);
    Some(answer)
}
