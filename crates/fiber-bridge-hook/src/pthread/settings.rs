//! The settings that the kernel keeps for each thread: affinity, scheduling, namespaces, privileges.
//!
//! Changing one pins a virtual thread. It also marks any thread as *altered*: those that it starts
//! have to inherit the setting, and so are real.

use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use libc::{c_int, c_uint, c_ulong, c_void, cpu_set_t, id_t, pid_t, pthread_t, sched_param};

use super::identity;
use super::signals::kernel_id;
use crate::hook::{errno, hooks, set_errno};
use crate::loader;
use crate::thread::{self, Local, Thread};

/// The options of `prctl` that set something for the calling thread.
const THREAD_OPTIONS: [c_int; 12] = [
    libc::PR_SET_PDEATHSIG,
    libc::PR_SET_KEEPCAPS,
    libc::PR_SET_SECCOMP,
    libc::PR_CAPBSET_DROP,
    libc::PR_SET_TSC,
    libc::PR_SET_SECUREBITS,
    libc::PR_SET_TIMERSLACK,
    libc::PR_MCE_KILL,
    libc::PR_SET_NO_NEW_PRIVS,
    libc::PR_CAP_AMBIENT,
    PR_SET_SPECULATION_CTRL,
    PR_SCHED_CORE,
];
const PR_SET_SPECULATION_CTRL: c_int = 53;
const PR_SCHED_CORE: c_int = 62;

/// Whether the process has ever started a thread.
static HAS_OTHER_THREADS: AtomicBool = AtomicBool::new(false);
/// A bit for each real thread that has been changed by its id, modulo their number. One that is set
/// for another only makes threads real.
static ALTERED_IDS: [AtomicU64; 1 << 10] = [const { AtomicU64::new(0) }; _];

hooks! {
    everywhere(real):

    fn sched_setaffinity(id: pid_t, size: usize, cpus: *const cpu_set_t) -> c_int {
        real(to_change(id), size, cpus)
    }

    fn sched_getaffinity(id: pid_t, size: usize, cpus: *mut cpu_set_t) -> c_int {
        real(to_read(id), size, cpus)
    }

    fn sched_setscheduler(id: pid_t, policy: c_int, parameters: *const sched_param) -> c_int {
        real(to_change(id), policy, parameters)
    }

    fn sched_getscheduler(id: pid_t) -> c_int {
        real(to_read(id))
    }

    fn sched_setparam(id: pid_t, parameters: *const sched_param) -> c_int {
        real(to_change(id), parameters)
    }

    fn sched_getparam(id: pid_t, parameters: *mut sched_param) -> c_int {
        real(to_read(id), parameters)
    }

    fn setpriority(which: c_uint, who: id_t, value: c_int) -> c_int {
        real(which, if which == libc::PRIO_PROCESS { to_change(who as pid_t) as id_t } else { who }, value)
    }

    fn getpriority(which: c_uint, who: id_t) -> c_int {
        real(which, if which == libc::PRIO_PROCESS { to_read(who as pid_t) as id_t } else { who })
    }

    fn nice(step: c_int) -> c_int {
        changing_own(|| real(step))
    }

    fn unshare(flags: c_int) -> c_int {
        changing_own(|| real(flags))
    }

    fn setns(fd: c_int, kind: c_int) -> c_int {
        changing_own(|| real(fd, kind))
    }

    fn setfsuid(user: libc::uid_t) -> c_int {
        changing_own(|| real(user))
    }

    fn setfsgid(group: libc::gid_t) -> c_int {
        changing_own(|| real(group))
    }

    fn personality(persona: c_ulong) -> c_int {
        if persona as u32 == u32::MAX { real(persona) } else { changing_own(|| real(persona)) }
    }

    // Only the kernel thread that has attached to a process may trace it. It is variadic, as `prctl` is.
    fn ptrace(request: c_uint, id: pid_t, address: *mut c_void, data: *mut c_void) -> libc::c_long {
        thread::current().map(Thread::pin);
        real(request, id, address, data)
    }

    fn capset(header: *mut c_void, data: *const c_void) -> c_int {
        changing_own(|| real(header, data))
    }

    // It is variadic. On 64-bit Linux such arguments are passed as fixed ones are.
    fn prctl(option: c_int, first: c_ulong, second: c_ulong, third: c_ulong, fourth: c_ulong) -> c_int {
        control(option, first as usize).unwrap_or_else(|| real(option, first, second, third, fourth))
    }

    fn pthread_setaffinity_np(handle: pthread_t, size: usize, cpus: *const cpu_set_t) -> c_int {
        let call = |id| libc::sched_setaffinity(id, size, cpus);
        change(handle, call).unwrap_or_else(|| real(handle, size, cpus))
    }

    fn pthread_getaffinity_np(handle: pthread_t, size: usize, cpus: *mut cpu_set_t) -> c_int {
        let call = |id| libc::sched_getaffinity(id, size, cpus);
        by_own_id(handle, call).unwrap_or_else(|| real(handle, size, cpus))
    }

    fn pthread_setschedparam(handle: pthread_t, policy: c_int, parameters: *const sched_param) -> c_int {
        let call = |id| libc::sched_setscheduler(id, policy, parameters);
        change(handle, call).unwrap_or_else(|| real(handle, policy, parameters))
    }

    fn pthread_setschedprio(handle: pthread_t, sched_priority: c_int) -> c_int {
        let call = |id| libc::sched_setparam(id, &sched_param { sched_priority });
        change(handle, call).unwrap_or_else(|| real(handle, sched_priority))
    }

    fn pthread_getschedparam(handle: pthread_t, policy: *mut c_int, parameters: *mut sched_param) -> c_int {
        let call = |id| {
            *policy = libc::sched_getscheduler(id);
            if *policy < 0 { -1 } else { libc::sched_getparam(id, parameters) }
        };
        by_own_id(handle, call).unwrap_or_else(|| real(handle, policy, parameters))
    }
}

/// The id to give the kernel in a call that changes a thread. Zero stands for the caller.
pub(super) fn to_change(id: pid_t) -> pid_t {
    let alter = |thread: &Thread| {
        thread.local().is_altered.store(true, Relaxed);
        kernel_id(thread).unwrap_or(thread.id)
    };
    // What the only thread has, the workers are going to inherit too.
    if !has_other_threads() {
        return id;
    }
    thread::by_id(id, alter).unwrap_or_else(|| {
        match id {
            0 => Local::get().is_altered.store(true, Relaxed),
            _ => _ = altered_bit(id, AtomicU64::fetch_or),
        }
        id
    })
}

pub(super) fn note_new_thread() {
    HAS_OTHER_THREADS.store(true, Relaxed);
}

#[inline]
pub(super) fn has_other_threads() -> bool {
    HAS_OTHER_THREADS.load(Relaxed)
}

/// Whether the threads that the caller starts have a setting to inherit.
pub(super) fn is_caller_altered() -> bool {
    Local::get().is_altered.load(Relaxed)
        // SAFETY: the call has no preconditions.
        || thread::current().is_none() && altered_bit(unsafe { libc::gettid() }, |word, _, order| word.load(order))
}

/// Gives `access` the word and the bit of an id in [`ALTERED_IDS`], and says whether that was set.
fn altered_bit(id: pid_t, access: fn(&AtomicU64, u64, Ordering) -> u64) -> bool {
    let (word, bit) = (id as u32 as usize / 64 % ALTERED_IDS.len(), 1 << (id as u32 % 64));
    access(&ALTERED_IDS[word], bit, Relaxed) & bit != 0
}

/// The id to give the kernel in a call that only reads. A thread that asks about itself and is not
/// pinned has the settings of any worker.
pub(super) fn to_read(id: pid_t) -> pid_t {
    let find = |thread: &Thread| if thread.is_current() { Some(0) } else { kernel_id(thread) };
    thread::by_id(id, find).flatten().unwrap_or(id)
}

fn changing_own(call: impl FnOnce() -> c_int) -> c_int {
    to_change(0);
    call()
}

/// Makes a `sched_` call for a `pthread_` one, if the thread is virtual, and returns its error.
///
/// # Safety
///
/// The thread must exist.
unsafe fn by_own_id(handle: pthread_t, call: impl FnOnce(pid_t) -> c_int) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    let (thread, before) = (unsafe { thread::find(handle) }?, errno());
    let error = if call(thread.id) == 0 { 0 } else { errno() };
    set_errno(before);
    Some(error)
}

/// [`by_own_id`] for a call that changes the thread.
///
/// # Safety
///
/// The thread must exist.
unsafe fn change(handle: pthread_t, call: impl FnOnce(pid_t) -> c_int) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    unsafe {
        if thread::find(handle).is_none() {
            loader::id_of(handle).map(to_change);
        }
        by_own_id(handle, call)
    }
}

/// Prepares for a `prctl`, and returns its result if there is no call to make.
///
/// # Safety
///
/// As for that call.
pub(super) unsafe fn control(option: c_int, argument: usize) -> Option<c_int> {
    if THREAD_OPTIONS.contains(&option) {
        to_change(0);
    }
    let thread = thread::current().filter(|_| argument != 0)?;
    // SAFETY: passed on to the caller.
    unsafe {
        match option {
            libc::PR_SET_NAME => identity::set_name(thread, argument as *const _),
            libc::PR_GET_NAME => (argument as *mut [u8; 16]).write(thread.fiber.name()),
            _ => return None,
        }
    }
    Some(0)
}
