//! Kernel threads: what one is doing, where its stack is, and its `errno`.

use std::ffi::c_int;
use std::time::Duration;

use crate::sys::os;
pub(crate) use crate::sys::os::{RunState, has_children, stack};

/// The kernel's name for a thread. It is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelThread(pub(crate) i32);

impl KernelThread {
    pub(crate) fn current() -> KernelThread {
        KernelThread(os::current_thread())
    }

    /// `None` if the kernel cannot be asked.
    pub(crate) fn run_state(self) -> Option<RunState> {
        os::run_state(self.0)
    }

    /// How long it has been on a core.
    pub(crate) fn cpu_time(self) -> Option<Duration> {
        os::cpu_time(self.0)
    }
}

/// Puts `errno` back when it is dropped.
pub(crate) struct KeepErrno(c_int);

impl KeepErrno {
    #[inline]
    pub(crate) fn new() -> KeepErrno {
        // SAFETY: libc returns the address of this thread's variable.
        KeepErrno(unsafe { *os::errno() })
    }
}

impl Drop for KeepErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: libc returns the address of this thread's variable.
        unsafe { *os::errno() = self.0 };
    }
}

/// Writes to standard error with no lock, buffer or hook, as a signal handler may.
pub(crate) struct RawStderr;

impl std::fmt::Write for RawStderr {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        // SAFETY: the pointer and length are those of `text`.
        unsafe { os::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        Ok(())
    }
}
