//! `syscall`, through which come futexes and the calls that glibc has no function for.
//!
//! It is variadic. On 64-bit Linux such arguments are passed as fixed ones are.

use libc::{c_int, c_long, pid_t};

use super::settings::{control, has_other_threads, to_change, to_read};
use super::{clocks, signals};
use crate::hook::hooks;
use crate::locks::futex::{self, Syscall};
use crate::reserved;
use crate::thread::{self, Thread};

/// What `ioprio_set` takes to mean one thread.
const IOPRIO_WHO_PROCESS: usize = 1;

type Wake = unsafe extern "C-unwind" fn(c_long, usize, usize, usize) -> c_long;

hooks! {
    everywhere(real):

    fn syscall(
        number: c_long, first: usize, second: usize, third: usize, fourth: usize, fifth: usize,
        sixth: usize,
    ) -> c_long {
        match number {
            libc::SYS_futex if futex::is_needed(first, second) => {
                futex::futex(real, first, second, third, fourth, fifth, sixth)
            }
            // It is a wake. With no argument on the stack this is a tail call, which saves a return
            // that costs 10 ns after the kernel.
            libc::SYS_futex => std::mem::transmute::<Syscall, Wake>(real)(number, first, second, third),
            _ if has_other_threads() => {
                make(real, number, [first, second, third, fourth, fifth, sixth])
            }
            _ => real(number, first, second, third, fourth, fifth, sixth),
        }
    }
}

/// Makes any call but `futex`, in a process that has started a thread.
///
/// # Safety
///
/// As for that call. `real` must be libc's `syscall`.
#[cold]
unsafe fn make(real: Syscall, number: c_long, arguments: [usize; 6]) -> c_long {
    let [first, second, third, fourth, fifth, sixth] = arguments;
    // SAFETY: passed on to the caller. Only an id or a clock is ever put in another's place.
    let call = |first, second| unsafe { real(number, first, second, third, fourth, fifth, sixth) };
    let as_given = || call(first, second);
    let changed = |id: usize| to_change(id as pid_t) as usize;
    let read = |id: usize| to_read(id as pid_t) as usize;
    let or_as_given = |answer: Option<c_int>| answer.map_or_else(as_given, c_long::from);
    match number {
        libc::SYS_gettid => or_as_given(thread::current().map(|thread| thread.id)),
        libc::SYS_rt_sigprocmask => signals::changing_mask(second != 0, as_given),
        libc::SYS_tkill => or_as_given(signals::kill_by_id(None, first as pid_t, second as c_int)),
        libc::SYS_tgkill => {
            or_as_given(signals::kill_by_id(Some(first as pid_t), second as pid_t, third as c_int))
        }
        libc::SYS_rt_tgsigqueueinfo | libc::SYS_perf_event_open => {
            let id = thread::by_id(second as pid_t, signals::kernel_id).flatten();
            call(first, id.map_or(second, |id| id as usize))
        }
        libc::SYS_sigaltstack if first != 0 => (thread::current().map(Thread::pin), as_given()).1,
        libc::SYS_sched_setaffinity
        | libc::SYS_sched_setscheduler
        | libc::SYS_sched_setparam
        | libc::SYS_sched_setattr => call(changed(first), second),
        libc::SYS_sched_getaffinity
        | libc::SYS_sched_getscheduler
        | libc::SYS_sched_getparam
        | libc::SYS_sched_getattr => call(read(first), second),
        libc::SYS_setpriority if first as u32 == libc::PRIO_PROCESS => call(first, changed(second)),
        libc::SYS_getpriority if first as u32 == libc::PRIO_PROCESS => call(first, read(second)),
        libc::SYS_ioprio_set if first == IOPRIO_WHO_PROCESS => call(first, changed(second)),
        libc::SYS_ioprio_get if first == IOPRIO_WHO_PROCESS => call(first, read(second)),
        libc::SYS_unshare
        | libc::SYS_setns
        | libc::SYS_seccomp
        | libc::SYS_landlock_restrict_self
        | libc::SYS_capset
        | libc::SYS_set_mempolicy
        | libc::SYS_setuid
        | libc::SYS_setgid
        | libc::SYS_setreuid
        | libc::SYS_setregid
        | libc::SYS_setresuid
        | libc::SYS_setresgid
        | libc::SYS_setfsuid
        | libc::SYS_setfsgid
        | libc::SYS_setgroups
        | libc::SYS_personality => (to_change(0), as_given()).1,
        libc::SYS_ptrace | libc::SYS_io_uring_setup | libc::SYS_io_uring_enter => {
            (thread::current().map(Thread::pin), as_given()).1
        }
        libc::SYS_close_range if reserved::within(0..=c_int::MAX).next().is_some() => {
            // SAFETY: passed on to the caller. A glibc that has virtual threads has that function.
            unsafe { libc::close_range(first as _, second as _, third as _) }.into()
        }
        // SAFETY: passed on to the caller.
        libc::SYS_prctl => or_as_given(unsafe { control(first as c_int, second) }),
        libc::SYS_clock_gettime => {
            let read = |clock| call(clock as usize, second) as c_int;
            // SAFETY: passed on to the caller.
            unsafe { clocks::read_clock(first as c_int, second as *mut _, read) }.into()
        }
        libc::SYS_getrusage => {
            // SAFETY: passed on to the caller.
            unsafe { clocks::read_usage(first as c_int, second as *mut _, || as_given() as c_int) }
                .into()
        }
        _ => as_given(),
    }
}
