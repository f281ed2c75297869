//! macOS. A thread's name is its Mach port.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::time::Duration;

use super::RunState;

pub(crate) const SIGNALS: usize = 32;
pub(crate) const FIRST_REAL_TIME: usize = SIGNALS;
pub(crate) const GUARD_SIGNAL: c_int = libc::SIGBUS;

/// # Safety
///
/// `context` must be the third argument of a signal handler.
pub(crate) unsafe fn stack_pointer(context: &libc::ucontext_t) -> usize {
    // SAFETY: the kernel has pointed it at the registers that it saved.
    let registers = unsafe { &(*context.uc_mcontext).__ss };
    #[cfg(target_arch = "x86_64")]
    return registers.__rsp as usize;
    #[cfg(target_arch = "aarch64")]
    return registers.__sp as usize;
}

pub(crate) fn current_thread() -> i32 {
    // SAFETY: this thread is alive.
    unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) as i32 }
}

pub(crate) fn run_state(thread: i32) -> Option<RunState> {
    Some(match info(thread)?.run_state {
        libc::TH_STATE_WAITING => RunState::Sleeping,
        libc::TH_STATE_UNINTERRUPTIBLE => RunState::Uninterruptible,
        _ => RunState::Running,
    })
}

pub(crate) fn cpu_time(thread: i32) -> Option<Duration> {
    let span = |time: libc::time_value_t| {
        Duration::from_secs(time.seconds as u64) + Duration::from_micros(time.microseconds as u64)
    };
    info(thread).map(|info| span(info.user_time) + span(info.system_time))
}

fn info(thread: i32) -> Option<libc::thread_basic_info> {
    let mut info = MaybeUninit::<libc::thread_basic_info>::zeroed();
    let (flavor, mut words) = (libc::THREAD_BASIC_INFO as _, libc::THREAD_BASIC_INFO_COUNT);
    // SAFETY: `info` has so many words, which are all integers. The kernel checks the port.
    unsafe {
        let result = libc::thread_info(thread as _, flavor, info.as_mut_ptr().cast(), &mut words);
        (result == libc::KERN_SUCCESS).then(|| info.assume_init())
    }
}

pub(crate) fn stack() -> Option<Range<usize>> {
    // SAFETY: this thread is alive.
    unsafe {
        let top = libc::pthread_get_stackaddr_np(libc::pthread_self()).addr();
        Some(top - libc::pthread_get_stacksize_np(libc::pthread_self())..top)
    }
}
