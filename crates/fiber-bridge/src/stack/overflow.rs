//! Turns a fault in a stack's guard into a message and an abort.
//!
//! `generator` has a handler of its own, which abandons the frames and then allocates. The first is
//! unsound and the second deadlocks if the overflow was in `malloc`, so ours is installed over it.

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

/// Writes the name of whatever is running. It is called from a signal handler.
type Describe = fn(&mut dyn Write) -> fmt::Result;

static DESCRIBE: OnceLock<Describe> = OnceLock::new();
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Sets how the message names the job. `describe` must not allocate or lock.
pub(crate) fn describe_overflows_with(describe: Describe) {
    DESCRIBE.get_or_init(|| describe);
}

/// Remembers the program's own handler, once, before `generator` puts its own over it.
pub(super) fn note_previous() {
    // SAFETY: all zeroes is a valid `sigaction`, and this call only reads.
    PREVIOUS.get_or_init(|| unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
        action
    });
}

/// Installs the handler, once. `generator` must have made a stack, and so installed its own.
pub(super) fn install() {
    static INSTALL: Once = Once::new();
    // SAFETY: all zeroes is a valid `sigaction`, and `handle` has the signature for `SA_SIGINFO`.
    INSTALL.call_once(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
    });
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let address = unsafe { (*info).si_addr() }.addr();
    if let Some(layout) = super::switch::guarded_at(address) {
        let _ = report(layout.spec().size());
        std::process::abort();
    }
    // Not ours. A handler is called from here, so that this one stays if it mends the fault.
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let Some(previous) = PREVIOUS.get() else { return };
    // SAFETY: `previous` came from the kernel, and its flags say which signature it has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn report(size: usize) -> fmt::Result {
    RawStderr.write_str("\nfiber-bridge: stack overflow in ")?;
    DESCRIBE.get().map_or(Ok(()), |describe| describe(&mut RawStderr))?;
    writeln!(RawStderr, "\nIts stack_size is {size} bytes. Raise it, or use less stack. Aborting.")
}

/// Standard error with no lock or buffer.
struct RawStderr;

impl Write for RawStderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and length are those of `text`.
        unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, text.as_ptr(), text.len()) };
        Ok(())
    }
}
