//! Linux, with glibc or musl.

use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{fs, ptr};

/// The address of this thread's `errno`.
pub(crate) use libc::__errno_location as errno;

use super::RunState;

/// One more than the highest number of a signal.
pub(crate) const SIGNALS: usize = 65;
/// The kernel queues repeats of the signals from this one on.
pub(crate) const FIRST_REAL_TIME: usize = 32;
/// What touching a guard page raises.
pub(crate) const GUARD_SIGNAL: c_int = libc::SIGSEGV;

/// Whether a signal came from `kill` or the like, and not from a fault.
pub(crate) fn was_sent(info: &libc::siginfo_t) -> bool {
    info.si_code <= 0
}

/// The stack pointer of the code that a signal has interrupted.
///
/// # Safety
///
/// `context` must be the third argument of a signal handler.
pub(crate) unsafe fn stack_pointer(context: &libc::ucontext_t) -> usize {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RSP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.sp as usize;
}

/// `read(2)` past any hook, which might suspend a signal handler.
///
/// # Safety
///
/// As for libc's.
pub(crate) unsafe fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize {
    // SAFETY: passed on to the caller.
    unsafe { libc::syscall(libc::SYS_read, fd, buffer, length) as isize }
}

/// `write(2)` past any hook.
///
/// # Safety
///
/// As for libc's.
pub(crate) unsafe fn write(fd: c_int, buffer: *const c_void, length: usize) -> isize {
    // SAFETY: passed on to the caller.
    unsafe { libc::syscall(libc::SYS_write, fd, buffer, length) as isize }
}

/// The name by which [`run_state`] and [`cpu_time`] know this kernel thread. It is never zero.
pub(crate) fn current_thread() -> i32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// `None` without `/proc`, or a descriptor to read it with. It takes about ten microseconds.
pub(crate) fn run_state(thread: i32) -> Option<RunState> {
    let mut line = [0; 48];
    let mut file = fs::File::open(format!("/proc/self/task/{thread}/stat")).ok()?;
    let length = file.read(&mut line).ok()?;
    // The state follows the name, which is in brackets and may hold some.
    let name_end = line[..length].iter().rposition(|&byte| byte == b')')?;
    Some(match line.get(name_end + 2)? {
        b'S' => RunState::Sleeping,
        b'D' => RunState::Uninterruptible,
        _ => RunState::Running,
    })
}

/// How long a thread has been on a core.
pub(crate) fn cpu_time(thread: i32) -> Option<Duration> {
    // The kernel's name for a thread's clock, as `pthread_getcpuclockid` makes it.
    let clock = (!thread << 3) | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    let known = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The addresses of this thread's stack, as `stacker` or a JVM would find them.
pub(crate) fn stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they have been filled in.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then(|| {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            start.addr()..start.addr() + size
        })
    }
}

/// Whether this thread has started a process that nobody has reaped. If the thread were to exit,
/// a child that asked for `PR_SET_PDEATHSIG` would be killed.
pub(crate) fn has_children() -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD | libc::__WALL;
    let mut info = MaybeUninit::zeroed();
    // SAFETY: `info` is valid for writing, and `WNOWAIT` leaves every child as it is.
    unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), flags) == 0 }
}

/// Whether receiving has been shut down, although a call that may not wait still gives `EAGAIN`.
pub(crate) fn is_read_closed(socket: BorrowedFd<'_>) -> io::Result<bool> {
    let mut entry = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the pointer is to one entry.
    while unsafe { libc::poll(&mut entry, 1, 0) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(entry.revents & libc::POLLRDHUP != 0)
}
