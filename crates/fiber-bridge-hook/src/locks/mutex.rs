//! pthread mutexes.
//!
//! The unlock inside a real `pthread_cond_wait` passes no hook. So its caller first marks the mutex,
//! and a fiber that finds the owner's mark waits for that moment in the kernel.

use std::mem;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use libc::{c_int, c_void, clockid_t, pthread_mutex_t, timespec};

use super::allocator;
use super::deadline::{Deadline, LONG_AGO};
use super::proxy::{self, Effect};
use super::table::{self, may_suspend};
use crate::clock::now;
use crate::hook::{enter, hooks, is_on, or_abort};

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
/// The bits for robust, priority inheritance and priority ceiling, and the one for process-shared.
const KERNEL_BITS: i32 = 16 | 32 | 64;
const SHARED_BIT: i32 = 128;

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

/// Whether it goes by a thread id that the kernel or another process has to know.
///
/// # Safety
///
/// It must be a mutex.
#[inline]
pub(super) unsafe fn needs_real_id(mutex: *mut pthread_mutex_t) -> bool {
    // SAFETY: passed on to the caller.
    let kind = unsafe { &(*mutex.cast::<Fields>()).kind }.load(SeqCst);
    let knows_owner = || {
        matches!(kind & TYPE_BITS, libc::PTHREAD_MUTEX_RECURSIVE | libc::PTHREAD_MUTEX_ERRORCHECK)
    };
    kind & (KERNEL_BITS | SHARED_BIT) != 0 && (kind & KERNEL_BITS != 0 || knows_owner())
}

type Call = unsafe extern "C" fn(*mut pthread_mutex_t) -> c_int;

hooks! {
    everywhere(real):

    fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
        // A free mutex is taken without a look at who is asking.
        let try_lock = mem::transmute::<*mut c_void, Call>(pthread_mutex_trylock::SYMBOL.real());
        if Fields::of(mutex).is_some() && try_lock(mutex) == 0 {
            return 0;
        }
        acquire(mutex, || Some(Deadline::NEVER), move || real(mutex))
    }

    fn pthread_mutex_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        acquire(mutex, || Deadline::at(libc::CLOCK_REALTIME, time), || real(mutex, time))
    }

    fn pthread_mutex_clocklock(
        mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec,
    ) -> c_int {
        acquire(mutex, || Deadline::at(clock, time), || real(mutex, clock, time))
    }

    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int {
        as_owner(mutex, Effect::Takes, move || real(mutex))
    }

    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        let result = as_owner(mutex, Effect::Releases, move || real(mutex));
        table::wake(mutex.addr(), 1);
        result
    }

    fn pthread_mutex_consistent(mutex: *mut pthread_mutex_t) -> c_int {
        as_owner(mutex, Effect::None, || real(mutex))
    }

    fn pthread_mutex_setprioceiling(mutex: *mut pthread_mutex_t, new: c_int, old: *mut c_int) -> c_int {
        as_owner(mutex, Effect::None, || real(mutex, new, old))
    }
}

/// Makes the real call on the thread that glibc is to take for the mutex's owner.
///
/// # Safety
///
/// It must be a mutex, and `real` must be one of glibc's calls on it.
#[inline(always)]
unsafe fn as_owner(
    mutex: *mut pthread_mutex_t,
    effect: Effect,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { if needs_real_id(mutex) { proxy::call(effect, real) } else { real() } }
}

/// # Safety
///
/// As for [`as_owner`].
#[inline(never)]
unsafe fn acquire(
    mutex: *mut pthread_mutex_t,
    deadline: impl FnOnce() -> Option<Deadline>,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller, and `enter` turns the hooks off.
    unsafe {
        if needs_real_id(mutex) || !is_on() {
            return as_owner(mutex, Effect::Takes, real);
        }
        enter(|| or_abort(|| lock(mutex, deadline()?)), real)
    }
}

/// Returns `None` if the real call has to wait.
///
/// # Safety
///
/// It must be a mutex, and the hooks must be off.
pub(super) unsafe fn lock(mutex: *mut pthread_mutex_t, deadline: Deadline) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    let fields = unsafe { Fields::of(mutex) }?;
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
    if allocator::may_be_caller() || !may_suspend() {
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
