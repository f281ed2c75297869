//! Binding a kernel thread to processors, starting one with no help from std, and waiting for its end.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::mem::{self, MaybeUninit};
use std::os::unix::thread::JoinHandleExt;
use std::time::{Duration, SystemTime};
use std::{io, ptr, thread};

use super::poll::timespec;
use crate::sys::critical;
pub(crate) use crate::sys::posix::thread::*;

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
                critical::starting_thread(|| thread::Builder::new().spawn_scoped(threads, try_it))?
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

/// A thread that can be joined within a limit. Dropping this detaches it.
pub(crate) struct Joinable(libc::pthread_t);

// SAFETY: any thread may join or detach another.
unsafe impl Send for Joinable {}

/// Where a new thread's stack comes from.
#[cfg_attr(not(identities), allow(dead_code))]
pub(in crate::sys) enum NewStack {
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
    #[cfg_attr(not(identities), expect(dead_code))]
    pub(in crate::sys) unsafe fn spawn(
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
                error = critical::starting_thread(|| {
                    libc::pthread_create(thread.as_mut_ptr(), attributes, main, argument)
                });
            }
            libc::pthread_attr_destroy(attributes);
            match error {
                0 => Ok(Joinable(thread.assume_init())),
                _ => Err(io::Error::from_raw_os_error(error)),
            }
        }
    }

    /// Leaves the thread joinable for ever.
    #[cfg_attr(not(identities), expect(dead_code))]
    pub(in crate::sys) fn into_raw(self) -> libc::pthread_t {
        mem::ManuallyDrop::new(self).0
    }

    /// Waits until the thread has run its destructors and exited, or hands it back after `limit`.
    pub(crate) fn join_within(self, limit: Duration) -> Result<(), Joinable> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let end = now.saturating_add(limit);
        let tv_sec = end.as_secs().try_into().unwrap_or(i64::MAX);
        let deadline = libc::timespec { tv_sec, ..timespec(end) };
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
