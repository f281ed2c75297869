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
        if interpose::is_starting_kernel_thread() {
            return start_for_runtime(routine, argument, real);
        }
        let (is_enabled, is_altered) = (local.is_enabled.get(), local.is_altered.load(Relaxed));
        if !is_enabled && !is_altered {
            return real(routine, argument);
        }
        let start = || start_virtual(handle, attributes, routine, argument);
        let may_be_virtual = !is_altered && interpose::critical_depth() == 0;
        if may_be_virtual && aside(|| or_abort(start)).is_some() {
            return 0;
        }
        let inherit = move || {
            Local::get().is_enabled.set(is_enabled);
            Local::get().is_altered.fetch_or(is_altered, Relaxed);
            routine(argument)
        };
        start_real(inherit, real)
    }

    fn pthread_exit(value: *mut c_void) -> () {
        life::note_exit(value);
        real(value)
    }
}

/// Has the caller start virtual threads from now on. The program does not know of the runtime's
/// threads, so they block all signals then, and do not keep the process alive.
pub(crate) fn enable_for_program(start_runtime: fn() -> bool) {
    START_RUNTIME.get_or_init(|| start_runtime);
    Local::get().is_enabled.set(true);
}

/// Starts one of the runtime's own threads, which must not inherit a virtual thread's signal mask.
///
/// # Safety
///
/// The routine must be sound to call with its argument.
unsafe fn start_for_runtime(
    routine: Routine,
    argument: *mut c_void,
    create: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    let is_hidden = START_RUNTIME.get().is_some();
    let mask =
        is_hidden.then_some(raw::ALL_BLOCKED).or_else(|| Some(thread::current()?.workers_mask()));
    let Some(mask) = mask else { return create(routine, argument) };
    let was_over = is_hidden && census::is_over();
    let begin = move || {
        raw::swap_mask(Some(mask));
        // SAFETY: passed on to the caller.
        let routine = || unsafe { routine(argument) };
        if is_hidden { census::uncounted(was_over, routine) } else { routine() }
    };
    let own = raw::swap_mask(Some(raw::ALL_BLOCKED));
    // SAFETY: passed on to the caller.
    let result = unsafe { start_real(begin, create) };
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
    if !life::is_possible() {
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

/// Has `create` start a real thread that calls `body`. That owns nothing, since it may be unwound.
///
/// # Safety
///
/// `body` must be sound to call on that thread.
unsafe fn start_real<F: FnOnce() -> *mut c_void + Copy>(
    body: F,
    create: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    unsafe extern "C-unwind" fn begin<F: FnOnce() -> *mut c_void>(
        body: *mut c_void,
    ) -> *mut c_void {
        // SAFETY: it is the box from below.
        let body = *unsafe { Box::from_raw(body.cast::<F>()) };
        body()
    }

    let body = Box::into_raw(Box::new(body));
    let error = create(begin::<F>, body.cast());
    if error != 0 {
        // SAFETY: no thread has taken it.
        drop(unsafe { Box::from_raw(body) });
    }
    error
}
