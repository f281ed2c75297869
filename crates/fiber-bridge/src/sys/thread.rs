//! Kernel threads: what one is doing, where its stack is, and waiting for its end.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::io::Read;
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::os::unix::thread::JoinHandleExt;
use std::time::{Duration, SystemTime};
use std::{fs, io, ptr, thread};

/// The kernel's id of a thread. It is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelThread(pub(crate) i32);

/// What the kernel says that a thread is doing, most active first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RunState {
    /// It is on a core, waiting for one, or stopped by a debugger.
    Running,
    /// It waits for a disk, or briefly for one of the kernel's own locks.
    Uninterruptible,
    Sleeping,
}

impl KernelThread {
    pub(crate) fn current() -> KernelThread {
        // SAFETY: the call has no preconditions.
        KernelThread(unsafe { libc::syscall(libc::SYS_gettid) } as i32)
    }

    /// `None` without `/proc`, or a descriptor to read it with. It takes about ten microseconds.
    pub(crate) fn run_state(self) -> Option<RunState> {
        let mut line = [0; 48];
        let mut file = fs::File::open(format!("/proc/self/task/{}/stat", self.0)).ok()?;
        let length = file.read(&mut line).ok()?;
        // The state follows the name, which is in brackets and may hold some.
        let name_end = line[..length].iter().rposition(|&byte| byte == b')')?;
        Some(match line.get(name_end + 2)? {
            b'S' => RunState::Sleeping,
            b'D' => RunState::Uninterruptible,
            _ => RunState::Running,
        })
    }

    /// How long it has been on a core.
    pub(crate) fn cpu_time(self) -> Option<Duration> {
        // The kernel's name for a thread's clock, as `pthread_getcpuclockid` makes it.
        let clock = (!self.0 << 3) | 6;
        let mut time = super::poll::timespec(Duration::ZERO);
        // SAFETY: `time` is valid for writing.
        let known = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
        known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// The processors that a thread may run on.
#[derive(Clone, Copy)]
pub(crate) struct CpuSet(libc::cpu_set_t);

impl CpuSet {
    /// The error is the first of `cpus` that this process cannot use.
    pub(crate) fn of(cpus: &BTreeSet<usize>) -> io::Result<Result<CpuSet, usize>> {
        // SAFETY: all zeroes is an empty set, and each number is checked against its size.
        unsafe {
            let [mut wanted, mut granted]: [libc::cpu_set_t; 2] = mem::zeroed();
            let fits = |cpu: usize| cpu < libc::CPU_SETSIZE as usize;
            cpus.iter().filter(|&&cpu| fits(cpu)).for_each(|&cpu| libc::CPU_SET(cpu, &mut wanted));
            // Only trying tells: the caller's own mask may be narrower than its cgroup's.
            let try_it = || match CpuSet(wanted).confine_this_thread() {
                Ok(()) => Ok(_ = libc::sched_getaffinity(0, size_of_val(&granted), &mut granted)),
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
                Err(error) => Err(error),
            };
            thread::scope(|threads| {
                thread::Builder::new()
                    .spawn_scoped(threads, try_it)?
                    .join()
                    .expect("it does not panic")
            })?;
            let refused = cpus.iter().find(|&&cpu| !fits(cpu) || !libc::CPU_ISSET(cpu, &granted));
            Ok(refused.map_or(Ok(CpuSet(wanted)), |&cpu| Err(cpu)))
        }
    }

    pub(crate) fn confine_this_thread(self) -> io::Result<()> {
        // SAFETY: the pointer and size are those of the set.
        match unsafe { libc::sched_setaffinity(0, size_of_val(&self.0), &self.0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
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

/// Puts `errno` back when it is dropped.
pub(crate) struct KeepErrno(c_int);

impl KeepErrno {
    #[inline]
    pub(crate) fn new() -> KeepErrno {
        // SAFETY: libc returns the address of this thread's variable.
        KeepErrno(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeepErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: libc returns the address of this thread's variable.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// A thread that can be joined within a limit. Dropping this detaches it.
pub(crate) struct Joinable(libc::pthread_t);

// SAFETY: any thread may join or detach another.
unsafe impl Send for Joinable {}

/// Where a new thread's stack comes from.
pub(super) enum NewStack {
    OfSize(usize),
    /// Memory of the caller's, at whose top libc puts the thread's descriptor and thread-locals.
    At(*mut u8, usize),
}

impl Joinable {
    /// Starts a thread of which std knows nothing.
    ///
    /// # Safety
    ///
    /// `main` must be sound to call with `argument`, and a given stack must outlast the thread.
    pub(super) unsafe fn spawn(
        stack: NewStack,
        main: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> io::Result<Joinable> {
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes live from `init` to `destroy`. The rest is the caller's word.
        unsafe {
            libc::pthread_attr_init(attributes);
            let mut error = match stack {
                NewStack::OfSize(size) => libc::pthread_attr_setstacksize(attributes, size),
                NewStack::At(start, size) => {
                    libc::pthread_attr_setstack(attributes, start.cast(), size)
                }
            };
            if error == 0 {
                error = libc::pthread_create(thread.as_mut_ptr(), attributes, main, argument);
            }
            libc::pthread_attr_destroy(attributes);
            match error {
                0 => Ok(Joinable(thread.assume_init())),
                _ => Err(io::Error::from_raw_os_error(error)),
            }
        }
    }

    /// Leaves the thread joinable for ever.
    pub(super) fn into_raw(self) -> libc::pthread_t {
        mem::ManuallyDrop::new(self).0
    }

    /// Waits until the thread has run its destructors and exited, or hands it back after `limit`.
    pub(crate) fn join_within(self, limit: Duration) -> Result<(), Joinable> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let end = now.saturating_add(limit);
        let tv_sec = end.as_secs().try_into().unwrap_or(libc::time_t::MAX);
        let deadline = libc::timespec { tv_sec, ..super::poll::timespec(end) };
        // SAFETY: the thread is neither detached nor joined while `self` exists.
        if unsafe { libc::pthread_timedjoin_np(self.0, ptr::null_mut(), &deadline) } != 0 {
            return Err(self);
        }
        mem::forget(self);
        Ok(())
    }
}

impl From<thread::JoinHandle<()>> for Joinable {
    fn from(thread: thread::JoinHandle<()>) -> Joinable {
        Joinable(thread.into_pthread_t() as _)
    }
}

impl Drop for Joinable {
    fn drop(&mut self) {
        // SAFETY: the thread is neither detached nor joined while `self` exists.
        unsafe { libc::pthread_detach(self.0) };
    }
}

/// Writes to standard error with no lock, buffer or hook, as a signal handler may.
pub(crate) struct RawStderr;

impl std::fmt::Write for RawStderr {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        // SAFETY: the pointer and length are those of `text`.
        unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, text.as_ptr(), text.len()) };
        Ok(())
    }
}
