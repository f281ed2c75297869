//! Starting a thread, and deciding whether it is to be virtual.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{LazyLock, OnceLock};
use std::{mem, ptr};

use fiber_bridge::interpose;
use libc::{c_int, c_void, cpu_set_t, pthread_attr_t, pthread_t, sigset_t};

use super::identity::{self, page_size};
use super::settings;
use crate::hook::{aside, hooks, or_abort};
use crate::loader::{self, LoadLock};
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
        settings::note_new_thread();
        if interpose::is_starting_kernel_thread() {
            return start_for_runtime(routine, argument, real);
        }
        let is_enabled = local.is_enabled.get();
        let is_altered = settings::is_caller_altered() || !attributes.is_null() && alters(attributes);
        if !is_enabled && !is_altered {
            return real(routine, argument);
        }
        let start = || start_virtual(handle, attributes, routine, argument);
        let may_be_virtual = !is_altered && interpose::critical_depth() == 0;
        if may_be_virtual && aside(|| or_abort(start)).is_some() {
            return 0;
        }
        // A constructor may be waiting for it, and no virtual thread can start until that has ended.
        let is_enabled = is_enabled && !LoadLock::get().is_held_by(loader::own_id());
        let name = thread::current().map(|thread| thread.fiber.name());
        let inherit = move || {
            name.into_iter().for_each(raw::set_name);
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

/// Whether the attributes give the thread an affinity or a scheduling policy.
///
/// # Safety
///
/// They must have been initialized.
unsafe fn alters(attributes: *const pthread_attr_t) -> bool {
    let mut inheritance = 0;
    // SAFETY: passed on to the caller, and each call fills in a local of the right type.
    unsafe {
        let mut cpus: cpu_set_t = mem::zeroed();
        libc::pthread_attr_getinheritsched(attributes, &mut inheritance);
        libc::pthread_attr_getaffinity_np(attributes, size_of_val(&cpus), &mut cpus);
        libc::CPU_COUNT(&cpus) != libc::CPU_SETSIZE || inheritance == libc::PTHREAD_EXPLICIT_SCHED
    }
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
    let mut detach_state = 0;
    // SAFETY: passed on to the caller, and each call fills in a local of the right type.
    unsafe {
        let mut mask: sigset_t = mem::zeroed();
        libc::pthread_attr_getstack(attributes, &mut stack, &mut given_size);
        libc::pthread_attr_getstacksize(attributes, &mut stack_size);
        libc::pthread_attr_getguardsize(attributes, &mut guard_size);
        pthread_attr_getdetachstate(attributes, &mut detach_state);
        // glibc keeps a stack's upper end, which is null unless one is given.
        let has_stack = stack.addr().wrapping_add(given_size) != 0;
        if has_stack || alters(attributes) || guard_size > page_size() {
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

/// The closures that new threads have copied, each in a block that begins with a link to the next.
///
/// A thread does not free its own. That would give it a cache and an arena of the allocator's, and
/// one that ends an identity never gives those back.
static SPENT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Has `create` start a real thread that calls `body`. That owns nothing, since it may be unwound.
///
/// # Safety
///
/// `body` must be sound to call on that thread.
unsafe fn start_real<F: FnOnce() -> *mut c_void + Copy>(
    body: F,
    create: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    #[repr(C)]
    struct Block<F>(*mut c_void, F);

    unsafe extern "C-unwind" fn begin<F: FnOnce() -> *mut c_void + Copy>(
        block: *mut c_void,
    ) -> *mut c_void {
        // SAFETY: it is the block from below, which is this thread's until it is on the list.
        let body = unsafe {
            let body = (*block.cast::<Block<F>>()).1;
            let link = |next| (block.cast::<*mut c_void>().write(next), Some(block)).1;
            let _always_stored = SPENT.fetch_update(Release, Relaxed, link);
            body
        };
        body()
    }

    // SAFETY: each block is from `malloc`, which aligns it for any closure here, and has one owner.
    unsafe {
        let mut spent = SPENT.swap(ptr::null_mut(), Acquire);
        while let Some(&next) = spent.cast::<*mut c_void>().as_ref() {
            libc::free(mem::replace(&mut spent, next));
        }
        let block = libc::malloc(size_of::<Block<F>>());
        if block.is_null() {
            return libc::EAGAIN;
        }
        block.cast::<Block<F>>().write(Block(ptr::null_mut(), body));
        let error = create(begin::<F>, block);
        if error != 0 {
            libc::free(block);
        }
        error
    }
}
