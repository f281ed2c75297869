//! Gets a first look at memory faults, and leaves the program's own handlers as they were.
//!
//! Our SIGSEGV handler takes on the mask and the flags of the handler that it replaces, and calls
//! that one for every fault that is not ours. So the program's handler runs on the stack, and with
//! the signals blocked, that it asked for.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

/// How far from the stack pointer a fault may lie, and still be an overflow of that stack.
const OVERFLOW_REACH: usize = 64 << 10;

/// What the signal handler calls.
#[derive(Clone, Copy)]
pub(crate) struct Inspector {
    /// Gets the address of each fault first. It need not return.
    pub(crate) first_look: fn(usize),
    /// Says whether the library's handler is to have an overflow that the program's has declined.
    /// It comes last because it may allocate, and a thread may overflow inside the allocator.
    pub(crate) is_for_library: fn() -> bool,
}

struct Handlers {
    inspector: Inspector,
    program: libc::sigaction,
    library: libc::sigaction,
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

/// Calls `start_library`, which installs handlers for SIGSEGV and SIGBUS, and takes those away
/// again. From then on the `inspector` sees each fault.
pub(crate) fn intercept(start_library: impl FnOnce(), inspector: Inspector) {
    let (program, bus) = (action(libc::SIGSEGV), action(libc::SIGBUS));
    start_library();
    HANDLERS.get_or_init(|| Handlers { inspector, program, library: action(libc::SIGSEGV) });

    let mut ours = program;
    ours.sa_sigaction = handle as *const () as usize;
    ours.sa_flags |= libc::SA_SIGINFO;
    if matches!(program.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
        ours.sa_flags |= libc::SA_ONSTACK;
    }
    // SAFETY: `bus` came from the kernel, and `handle` has the signature for `SA_SIGINFO`.
    unsafe {
        libc::sigaction(libc::SIGBUS, &bus, ptr::null_mut());
        libc::sigaction(libc::SIGSEGV, &ours, ptr::null_mut());
    }
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`, and this call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(Handlers { inspector, program, library }) = HANDLERS.get() else { return };
    // SAFETY: the kernel passes a valid `info` and `context`.
    let (address, was_sent, sp) =
        unsafe { ((*info).si_addr().addr(), (*info).si_code <= 0, stack_pointer(context)) };
    if !was_sent {
        (inspector.first_look)(address);
    }
    let is_overflow = !was_sent && sp.abs_diff(address) < OVERFLOW_REACH;
    let ours =
        is_overflow.then(|| action(signal)).filter(|ours| ours.sa_sigaction != libc::SIG_DFL);
    // SAFETY: the actions came from the kernel, and the rest is what it has passed.
    unsafe {
        call(program, signal, info, context);
        // That is how std's handler declines a fault.
        if let Some(ours) = ours
            && action(signal).sa_sigaction == libc::SIG_DFL
            && (inspector.is_for_library)()
        {
            libc::sigaction(signal, &ours, ptr::null_mut());
            call(library, signal, info, context);
        }
    }
}

/// Does what the kernel would with this action.
///
/// # Safety
///
/// `next` must have come from the kernel, and the rest must be a signal handler's arguments.
unsafe fn call(
    next: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    // SAFETY: passed on to the caller, and the flags say which signature the handler has.
    unsafe {
        let was_sent = (*info).si_code <= 0;
        match next.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                // A real fault comes again, and then its core file shows the right instruction.
                if was_sent {
                    libc::raise(signal);
                }
            }
            handler if next.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// # Safety
///
/// `context` must be the third argument of a signal handler.
unsafe fn stack_pointer(context: *mut c_void) -> usize {
    // SAFETY: passed on to the caller.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    return registers.gregs[libc::REG_RSP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    return registers.sp as usize;
}
