//! FreeBSD. A thread's name is the id of its CPU clock.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::time::Duration;

use super::RunState;

pub(crate) const SIGNALS: usize = 127;
pub(crate) const FIRST_REAL_TIME: usize = 65;
pub(crate) const GUARD_SIGNAL: c_int = libc::SIGSEGV;

/// # Safety
///
/// `context` must be the third argument of a signal handler.
pub(crate) unsafe fn stack_pointer(context: &libc::ucontext_t) -> usize {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.mc_rsp as usize;
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.mc_gpregs.gp_sp as usize;
}

pub(crate) fn current_thread() -> i32 {
    let mut clock = -1;
    // SAFETY: this thread is alive, and `clock` is valid for writing.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    clock
}

/// The kernel tells only of all threads at once, which is too slow with one for each fiber. This is
/// asked about a thread that has hardly run, so the likeliest answer stands in.
pub(crate) fn run_state(_thread: i32) -> Option<RunState> {
    Some(RunState::Sleeping)
}

pub(crate) fn cpu_time(thread: i32) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    let known = unsafe { libc::clock_gettime(thread, &mut time) } == 0;
    known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub(crate) fn stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes live from `init` to `destroy`.
    unsafe {
        (libc::pthread_attr_init(attributes) == 0).then_some(())?;
        let is_known = libc::pthread_attr_get_np(libc::pthread_self(), attributes) == 0
            && libc::pthread_attr_getstack(attributes, &mut start, &mut size) == 0;
        libc::pthread_attr_destroy(attributes);
        is_known.then(|| start.addr()..start.addr() + size)
    }
}
