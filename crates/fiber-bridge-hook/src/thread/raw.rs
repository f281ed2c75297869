//! System calls that pass no hook, are no cancellation points, and leave `errno` alone.
//!
//! A set of signals is the kernel's here: one word, in which signal 1 is the lowest bit.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::sync::LazyLock;
use std::{mem, ptr};

/// The signals that no thread of the runtime's blocks: those of faults, which would then kill, the
/// two that glibc keeps for itself, and the two that cannot be.
const NEVER_BLOCKED: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGSYS)
    | bit(libc::SIGKILL)
    | bit(libc::SIGSTOP)
    | bit(SIGCANCEL)
    | bit(SIGCANCEL + 1);
/// The mask of a thread that is to take no signal.
pub(crate) const ALL_BLOCKED: u64 = !NEVER_BLOCKED;
/// The signal by which glibc interrupts a thread that it cancels.
pub(crate) const SIGCANCEL: c_int = 32;

/// The set that holds one signal, from 1 to 64.
pub(crate) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The signals in a set.
pub(super) fn members(set: u64) -> impl Iterator<Item = c_int> {
    (1..=64).filter(move |&signal| set & bit(signal) != 0)
}

/// The address of one of libc's symbols, past any that this crate defines.
pub(crate) fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }).filter(|found| !found.is_null())
}

/// Makes a system call. The first is made before there is a virtual thread, and outside any handler.
///
/// # Safety
///
/// As for that call.
pub(crate) unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> Result<c_long, c_int> {
    type Syscall = unsafe extern "C-unwind" fn(c_long, ...) -> c_long;
    static REAL: LazyLock<Syscall> = LazyLock::new(|| {
        // SAFETY: that is the function's type.
        unsafe { mem::transmute::<*mut c_void, Syscall>(symbol(c"syscall").expect("libc has it")) }
    });
    // SAFETY: passed on to the caller, and glibc returns the address of this thread's `errno`.
    unsafe {
        let errno = libc::__errno_location();
        let (before, result) = (*errno, REAL(number, a, b, c, d));
        let error = errno.replace(before);
        if result == -1 { Err(error) } else { Ok(result) }
    }
}

/// The id of the kernel thread that this code runs on.
pub(crate) fn kernel_id() -> libc::pid_t {
    // SAFETY: the call takes nothing, and cannot fail.
    unsafe { call(libc::SYS_gettid, [0; 4]) }.unwrap_or_default() as libc::pid_t
}

/// Sets this kernel thread's signal mask if one is given, and returns the one that it had.
pub(crate) fn swap_mask(new: Option<u64>) -> u64 {
    let mut old = 0_u64;
    let (new, out) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), &raw mut old);
    let arguments = [libc::SIG_SETMASK as usize, new as usize, out as usize, size_of::<u64>()];
    // SAFETY: each pointer is null or leads to a set of that size.
    let _cannot_fail = unsafe { call(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// The signals that this kernel thread blocks, and that are pending for it or for the process.
pub(super) fn pending() -> u64 {
    let mut set = 0_u64;
    let arguments = [(&raw mut set) as usize, size_of::<u64>(), 0, 0];
    // SAFETY: the pointer leads to a set of that size.
    let _cannot_fail = unsafe { call(libc::SYS_rt_sigpending, arguments) };
    set
}

/// Sends a signal to a kernel thread of this process, unless it has exited.
pub(crate) fn send(kernel_id: libc::pid_t, signal: c_int) -> Result<(), c_int> {
    let arguments = [std::process::id() as usize, kernel_id as usize, signal as usize, 0];
    // SAFETY: the call takes no pointer.
    match unsafe { call(libc::SYS_tgkill, arguments) } {
        Ok(_) | Err(libc::ESRCH) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Names this kernel thread. The name is padded with zeroes.
pub(crate) fn set_name(name: [u8; 16]) {
    let arguments = [libc::PR_SET_NAME as usize, name.as_ptr() as usize, 0, 0];
    // SAFETY: the call reads as many bytes as there are.
    let _nameless_if_forbidden = unsafe { call(libc::SYS_prctl, arguments) };
}

/// Reads a clock, in nanoseconds.
pub(super) fn read_clock(clock: libc::clockid_t) -> Option<i64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`.
    unsafe { call(libc::SYS_clock_gettime, [clock as usize, (&raw mut time) as usize, 0, 0]) }
        .ok()?;
    Some(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}
