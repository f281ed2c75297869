//! pthread mutexes.
//!
//! The unlock inside a real `pthread_cond_wait` passes no hook. So its caller first marks the mutex,
//! and a fiber that finds the owner's mark waits for that moment in the kernel.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use libc::{c_int, pthread_mutex_t, timespec};

use super::deadline::{Deadline, LONG_AGO};
use super::{allocator, may_suspend, table};
use crate::calls::sleep::now;
use crate::hook::hooks;

/// How long a fiber waits in the kernel for an unlock that it would not hear of.
const MOMENT: Duration = Duration::from_micros(500);
/// What a try gives for such a mutex. No error is negative.
const UNHEARD: c_int = -1;

/// glibc's mutex. The static initializers of every program fix where these fields lie.
#[repr(C)]
pub(super) struct Fields {
    _lock_and_count: [AtomicI32; 2],
    /// A thread's id. It is zero for an instant at either end of a hold.
    owner: AtomicI32,
    _users: AtomicI32,
    kind: AtomicI32,
    _spins: AtomicI32,
    /// The owner that is on its way into a real `pthread_cond_wait`. Only robust mutexes use this
    /// word otherwise.
    mark: AtomicI32,
}

/// The bits of `kind` for normal, recursive, error-checking and adaptive, and those for elision.
const TYPE_BITS: i32 = 3;
const ELISION_BITS: i32 = 256 | 512;

impl Fields {
    /// `None` if it is robust, has a priority protocol, or is shared with other processes.
    ///
    /// # Safety
    ///
    /// It must be a mutex that outlasts the result.
    pub(super) unsafe fn of<'a>(mutex: *mut pthread_mutex_t) -> Option<&'a Fields> {
        // SAFETY: passed on to the caller.
        let fields = unsafe { &*mutex.cast::<Fields>() };
        (fields.kind.load(SeqCst) & !(TYPE_BITS | ELISION_BITS) == 0).then_some(fields)
    }

    /// Says that the owner, who is the caller, is about to unlock it past the hook.
    pub(super) fn mark(&self) {
        self.mark.store(self.owner.load(SeqCst), SeqCst);
        table::wake(std::ptr::from_ref(self).addr(), usize::MAX);
    }

    pub(super) fn unmark(&self) {
        self.mark.store(0, SeqCst);
    }

    fn may_be_unlocked_unheard(&self) -> bool {
        let owner = self.owner.load(SeqCst);
        owner == 0 || owner == self.mark.load(SeqCst)
    }
}

pub(super) mod waits {
    use libc::{CLOCK_REALTIME, c_int, clockid_t, pthread_mutex_t, timespec};

    use super::{Deadline, hooks, lock};

    hooks! {
        fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
            lock(mutex, Deadline::NEVER)
        }

        fn pthread_mutex_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
            Deadline::at(CLOCK_REALTIME, time).and_then(|deadline| lock(mutex, deadline))
        }

        fn pthread_mutex_clocklock(
            mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec,
        ) -> c_int {
            Deadline::at(clock, time).and_then(|deadline| lock(mutex, deadline))
        }
    }
}

hooks! {
    everywhere(real):

    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        let result = real(mutex);
        if allocator::is_glibcs() {
            table::wake(mutex.addr(), 1);
        }
        result
    }
}

/// Returns `None` if the real call has to wait.
///
/// # Safety
///
/// It must be a mutex, and the hooks must be off.
pub(super) unsafe fn lock(mutex: *mut pthread_mutex_t, deadline: Deadline) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    let fields = unsafe { Fields::of(mutex) }.filter(|_| allocator::is_glibcs())?;
    // SAFETY: as above.
    let try_lock =
        || Some(unsafe { libc::pthread_mutex_trylock(mutex) }).filter(|&it| it != libc::EBUSY);
    let lock_by = |time: &timespec| {
        // SAFETY: as above.
        Some(unsafe { libc::pthread_mutex_timedlock(mutex, time) })
            .filter(|&it| it != libc::ETIMEDOUT)
    };

    let checks_errors = fields.kind.load(SeqCst) & TYPE_BITS == libc::PTHREAD_MUTEX_ERRORCHECK;
    if let Some(answer) = if checks_errors { lock_by(&LONG_AGO) } else { try_lock() } {
        return Some(answer);
    }
    if !may_suspend() {
        return None;
    }
    let attempt = || try_lock().or_else(|| fields.may_be_unlocked_unheard().then_some(UNHEARD));
    loop {
        let answer = table::retry(mutex.addr(), deadline, attempt);
        if answer != UNHEARD {
            return Some(answer);
        }
        let end = now(libc::CLOCK_REALTIME) + MOMENT;
        let end = timespec { tv_sec: end.as_secs() as i64, tv_nsec: end.subsec_nanos().into() };
        if let Some(answer) = lock_by(&end).or(deadline.has_passed().then_some(libc::ETIMEDOUT)) {
            return Some(answer);
        }
    }
}
