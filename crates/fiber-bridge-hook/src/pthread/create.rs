//! Starting a thread, and deciding whether it is to be virtual.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};
use std::{mem, ptr};

use fiber_bridge::interpose;
use libc::{c_int, c_void, cpu_set_t, pthread_attr_t, pthread_t, sigset_t};

use super::identity::{self, page_size};
use crate::hook::{aside, hooks, or_abort};
use crate::locks;
use crate::thread::life::{self, Request};
use crate::thread::{self, Local, Routine, census, raw};

/// Set by the preloaded library: see [`enable_for_program`].
static START_RUNTIME: OnceLock<fn() -> bool> = OnceLock::new();

unsafe extern "C" {
    fn pthread_getattr_default_np(attributes: *mut pthread_attr_t) -> c_int;
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

hooks! {
    everywhere(real):

    fn pthread_create(
        handle: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine,
        argument: *mut c_void,
    ) -> c_int {
        let (local, real) = (Local::get(), |routine, argument| real(handle, attributes, routine, argument));
        if interpose::critical_depth() > 0 {
            return start_for_runtime(|| real(routine, argument));
        }
        if !local.is_enabled.get() && !thread::has_started() {
            return real(routine, argument);
        }
        let start = || start_virtual(handle, attributes, routine, argument);
        match local.is_enabled.get().then(|| aside(|| or_abort(start))).flatten() {
            Some(()) => 0,
            None => start_real(routine, argument, real),
        }
    }

    fn pthread_exit(value: *mut c_void) -> () {
        life::note_exit(value);
        real(value)
    }
}

/// Has the caller start virtual threads from now on. All of the runtime's threads block signals then,
/// since the program does not know that they exist.
pub(crate) fn enable_for_program(start_runtime: fn() -> bool) {
    START_RUNTIME.get_or_init(|| start_runtime);
    Local::get().is_enabled.set(true);
}

/// Starts one of the runtime's own threads, which must not inherit a virtual thread's signal mask.
fn start_for_runtime(start: impl FnOnce() -> c_int) -> c_int {
    let for_program = START_RUNTIME.get().map(|_| raw::ALL_BLOCKED);
    let Some(mask) = for_program.or_else(|| Some(thread::current()?.workers_mask())) else {
        return start();
    };
    // Only more is blocked, or a signal might be handled here that the caller blocks.
    let own = raw::swap_mask(None);
    raw::swap_mask(Some(own | mask));
    let result = start();
    raw::swap_mask(Some(own));
    result
}

/// # Safety
///
/// As for `pthread_create`.
unsafe fn start_virtual(
    handle: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> Option<()> {
    if Local::get().is_altered.load(Relaxed) || !life::is_possible() {
        return None;
    }
    // SAFETY: passed on to the caller. The default attributes live until they are destroyed.
    let request = unsafe {
        let mut default = mem::zeroed();
        if !attributes.is_null() {
            read(attributes, routine, argument)
        } else if pthread_getattr_default_np(&mut default) == 0 {
            (read(&default, routine, argument), libc::pthread_attr_destroy(&mut default)).0
        } else {
            None
        }
    }?;
    if !START_RUNTIME.get().is_none_or(|start| start()) {
        return None;
    }
    locks::prepare();
    identity::describe_to_runtime();
    // SAFETY: passed on to the caller, and the hooks are in effect.
    unsafe { life::start(request, |started| handle.write(started)) }
}

/// `None` if the attributes ask for what only a kernel thread has.
///
/// # Safety
///
/// They must have been initialized.
unsafe fn read(
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> Option<Request> {
    type GetMask = unsafe extern "C" fn(*const pthread_attr_t, *mut sigset_t) -> c_int;
    // SAFETY: that is the function's type. It is looked up, since only glibc 2.32 and later have it.
    static GET_MASK: LazyLock<Option<GetMask>> = LazyLock::new(|| unsafe {
        mem::transmute::<*mut c_void, Option<GetMask>>(raw::symbol(c"pthread_attr_getsigmask_np")?)
    });

    let (mut stack, mut given_size, mut stack_size, mut guard_size) = (ptr::null_mut(), 0, 0, 0);
    let (mut detach_state, mut inheritance) = (0, 0);
    // SAFETY: passed on to the caller, and each call fills in a local of the right type.
    unsafe {
        let (mut cpus, mut mask): (cpu_set_t, sigset_t) = mem::zeroed();
        libc::pthread_attr_getstack(attributes, &mut stack, &mut given_size);
        libc::pthread_attr_getstacksize(attributes, &mut stack_size);
        libc::pthread_attr_getguardsize(attributes, &mut guard_size);
        libc::pthread_attr_getinheritsched(attributes, &mut inheritance);
        pthread_attr_getdetachstate(attributes, &mut detach_state);
        libc::pthread_attr_getaffinity_np(attributes, size_of_val(&cpus), &mut cpus);
        // glibc keeps a stack's upper end, which is null unless one is given.
        let has_stack = stack.addr().wrapping_add(given_size) != 0;
        let has_cpus = libc::CPU_COUNT(&cpus) != libc::CPU_SETSIZE;
        let is_explicit = inheritance == libc::PTHREAD_EXPLICIT_SCHED;
        if has_stack || has_cpus || is_explicit || guard_size > page_size() {
            return None;
        }
        let mask = match (*GET_MASK)?(attributes, &mut mask) {
            0 => (&raw const mask).cast::<u64>().read(),
            _ => raw::swap_mask(None),
        };
        let (is_detached, name) =
            (detach_state == libc::PTHREAD_CREATE_DETACHED, identity::own_name());
        Some(Request { routine, argument, stack_size, guard_size, is_detached, mask, name })
    }
}

/// Starts a real thread that inherits the caller's settings, and is counted among the program's.
///
/// # Safety
///
/// The routine must be sound to call with its argument.
unsafe fn start_real(
    routine: Routine,
    argument: *mut c_void,
    create: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    type Start = (Routine, *mut c_void, bool, bool);

    /// It owns nothing by the time that it calls the routine, which may be unwound.
    unsafe extern "C-unwind" fn begin(start: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box from below.
        let (routine, argument, is_enabled, is_altered) =
            *unsafe { Box::from_raw(start.cast::<Start>()) };
        Local::get().is_enabled.set(is_enabled);
        Local::get().is_altered.fetch_or(is_altered, Relaxed);
        census::depart_at_exit();
        // SAFETY: the caller of `start_real` has vouched for it.
        unsafe { routine(argument) }
    }

    let local = Local::get();
    let start: Start = (routine, argument, local.is_enabled.get(), local.is_altered.load(Relaxed));
    let start = Box::into_raw(Box::new(start));
    census::announce();
    let error = create(begin, start.cast());
    if error != 0 {
        census::depart();
        // SAFETY: no thread has taken it.
        drop(unsafe { Box::from_raw(start) });
    }
    error
}
