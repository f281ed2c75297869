//! Gets a first look at memory faults, and leaves the program's own handlers as they were.
//!
//! Our handler takes on the mask and the flags of the handler that it replaces, and calls
//! that one for every fault that is not ours. So the program's handler runs on the stack, and with
//! the signals blocked, that it asked for.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr};

use super::os::{self, GUARD_SIGNAL};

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
static IS_PROGRAM_FIRST: AtomicBool = AtomicBool::new(false);

/// Has the program's handler see a stack overflow first. It is for a program that knows nothing of
/// fibers, and may recover from the overflow of a thread.
pub fn offer_overflows_to_program() {
    IS_PROGRAM_FIRST.store(true, Relaxed);
}

/// Calls `start_library`, which installs handlers for SIGSEGV and SIGBUS, and takes those away
/// again. From then on the `inspector` sees each fault of the kind that a guard page makes.
pub(crate) fn intercept(start_library: impl FnOnce(), inspector: Inspector) {
    let other_signal = if GUARD_SIGNAL == libc::SIGSEGV { libc::SIGBUS } else { libc::SIGSEGV };
    let (program, other) = (action(GUARD_SIGNAL), action(other_signal));
    start_library();
    HANDLERS.get_or_init(|| Handlers { inspector, program, library: action(GUARD_SIGNAL) });

    let mut ours = program;
    ours.sa_sigaction = handle as *const () as usize;
    ours.sa_flags |= libc::SA_SIGINFO;
    if matches!(program.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
        ours.sa_flags |= libc::SA_ONSTACK;
    }
    // SAFETY: `other` came from the kernel, and `handle` has the signature for `SA_SIGINFO`.
    unsafe {
        libc::sigaction(other_signal, &other, ptr::null_mut());
        libc::sigaction(GUARD_SIGNAL, &ours, ptr::null_mut());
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
    let (address, was_sent, sp) = unsafe {
        ((*info).si_addr().addr(), os::was_sent(&*info), os::stack_pointer(&*context.cast()))
    };
    let has_handler = !matches!(program.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
    let is_programs_turn = has_handler && IS_PROGRAM_FIRST.load(Relaxed);
    if !was_sent && !is_programs_turn {
        (inspector.first_look)(address);
    }
    let is_overflow = !was_sent && sp.abs_diff(address) < OVERFLOW_REACH;
    let ours =
        is_overflow.then(|| action(signal)).filter(|ours| ours.sa_sigaction != libc::SIG_DFL);
    // SAFETY: the actions came from the kernel, and the rest is what it has passed.
    unsafe {
        call(program, signal, info, context);
        // That is how std's handler declines a fault.
        let Some(ours) = ours.filter(|_| action(signal).sa_sigaction == libc::SIG_DFL) else {
            return;
        };
        if is_programs_turn {
            (inspector.first_look)(address);
        }
        if (inspector.is_for_library)() {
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
        let was_sent = os::was_sent(&*info);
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
