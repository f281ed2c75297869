//! The two parts of glibc that would go wrong in an identity, and what is put in their place.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{mem, ptr};

use super::borrowed::{call_as, kernel_descriptor, kernel_pthread, own_stack};

/// The signal by which `setuid` and its family make every thread repeat the call.
const SIGSETXID: c_int = 33;

type GetAttributes = unsafe extern "C" fn(libc::pthread_t, *mut libc::pthread_attr_t) -> c_int;
type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Fills in the attributes of a virtual thread and gives the result, or else `None`.
type Describe = unsafe fn(libc::pthread_t, *mut libc::pthread_attr_t) -> Option<c_int>;

static DESCRIBE: OnceLock<Describe> = OnceLock::new();

/// Has `pthread_getattr_np` pass its arguments to `describe` first.
///
/// # Safety
///
/// `describe` must need no more of them than that function does.
pub unsafe fn describe_threads_with(describe: Describe) {
    DESCRIBE.get_or_init(|| describe);
}

/// Tells code that measures its stack, such as `stacker` or a JVM, about the carrier's. glibc's own
/// would ask the kernel about the identity's thread id, and fail.
///
/// # Safety
///
/// As for glibc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getattr_np(
    thread: libc::pthread_t,
    attributes: *mut libc::pthread_attr_t,
) -> c_int {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: glibc's function has this signature. It gets the caller's arguments, or in place of
    // this identity the kernel thread that is in it.
    unsafe {
        if let Some(result) = DESCRIBE.get().and_then(|describe| describe(thread, attributes)) {
            return result;
        }
        if REAL.load(Relaxed).is_null() {
            REAL.store(libc::dlsym(libc::RTLD_NEXT, c"pthread_getattr_np".as_ptr()), Relaxed);
        }
        let real = mem::transmute::<*mut c_void, Option<GetAttributes>>(REAL.load(Relaxed));
        let Some(real) = real else { return libc::ENOSYS };
        if thread != libc::pthread_self() {
            return real(thread, attributes);
        }
        let error = real(kernel_pthread().unwrap_or(thread), attributes);
        let Some(stack) = own_stack().filter(|_| error == 0) else { return error };
        libc::pthread_attr_setstack(attributes, stack.start as *mut c_void, stack.len())
    }
}

/// The bounds of this thread's stack, as a library that was loaded later would be told them.
pub(super) fn stack_as_others_see_it() -> Option<(usize, usize)> {
    let (mut attributes, mut start, mut size) = (mem::MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the symbol has this signature, and the attributes are used once it has filled them.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"pthread_getattr_np".as_ptr());
        let get = mem::transmute::<*mut c_void, Option<GetAttributes>>(found)?;
        (get(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then(|| {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            (start.addr(), size)
        })
    }
}

/// The kernel's `struct sigaction`. glibc's own call refuses to touch this signal.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

static SETXID_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Has glibc's handler of [`SIGSETXID`] run as the kernel thread itself. It marks the descriptor
/// at the thread pointer as done, and the sender goes on signalling until the right one is.
///
/// glibc installs its handler when the process starts its first thread, which must have happened.
pub(super) fn wrap_setxid_handler() -> bool {
    extern "C" fn wrapper(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: it is glibc's handler, stored before this one was installed. Nothing else runs
        // under this kernel thread's descriptor until it returns.
        unsafe {
            let real = mem::transmute::<usize, Handler>(SETXID_HANDLER.load(Acquire));
            call_as(kernel_descriptor(), || real(signal, info, context));
        }
    }

    let exchange = |new: *const Action, old: *mut Action| {
        // SAFETY: each pointer is null or valid, and the last argument is the size of the mask.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, new, old, size_of::<u64>()) == 0 }
    };
    let mut action = Action::default();
    if !exchange(ptr::null(), &mut action) || action.flags & libc::SA_SIGINFO as u64 == 0 {
        return false;
    }
    SETXID_HANDLER.store(action.handler, Release);
    exchange(&Action { handler: wrapper as *const () as usize, ..action }, ptr::null_mut())
}
