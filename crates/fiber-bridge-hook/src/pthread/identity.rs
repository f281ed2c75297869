//! What a virtual thread tells of itself: its id, its name and its attributes. None of that pins it.

use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;

use libc::{c_char, c_int, c_void, pid_t, pthread_attr_t, pthread_t};

use crate::hook::hooks;
use crate::thread::{self, Thread, raw};

/// The room for a name, with its final zero.
const NAME: usize = 16;

hooks! {
    everywhere(real):

    fn gettid() -> pid_t {
        thread::current().map_or_else(|| real(), |thread| thread.id)
    }

    fn pthread_setname_np(handle: pthread_t, name: *const c_char) -> c_int {
        match thread::find(handle) {
            Some(_) if CStr::from_ptr(name).count_bytes() >= NAME => return libc::ERANGE,
            Some(thread) => set_name(thread, name),
            None => return real(handle, name),
        }
        0
    }

    fn pthread_getname_np(handle: pthread_t, name: *mut c_char, room: usize) -> c_int {
        match thread::find(handle) {
            Some(_) if room < NAME => return libc::ERANGE,
            Some(thread) => name.cast::<[u8; NAME]>().write(thread.fiber.name()),
            None => return real(handle, name, room),
        }
        0
    }
}

/// Names the thread by the first 15 bytes of `name`.
///
/// # Safety
///
/// It must have that many, or end with a zero.
pub(super) unsafe fn set_name(thread: &Thread, name: *const c_char) {
    let mut padded = [0; NAME];
    // SAFETY: passed on to the caller.
    unsafe { padded.as_mut_ptr().copy_from(name.cast(), libc::strnlen(name, NAME - 1)) };
    thread.fiber.set_name(padded);
}

/// The caller's name, which a new thread inherits.
pub(super) fn own_name() -> [u8; NAME] {
    thread::current().map(|thread| thread.fiber.name()).unwrap_or_else(|| {
        let mut name = [0; NAME];
        let arguments = [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize, 0, 0];
        // SAFETY: the call writes as many bytes as there are.
        let _nameless_if_forbidden = unsafe { raw::call(libc::SYS_prctl, arguments) };
        name
    })
}

pub(super) fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Has the `pthread_getattr_np` that the runtime defines answer for virtual threads.
pub(super) fn describe_to_runtime() {
    // SAFETY: it takes that function's arguments.
    unsafe { fiber_bridge::interpose::describe_threads_with(describe) };
}

/// # Safety
///
/// As for `pthread_getattr_np`.
unsafe fn describe(handle: pthread_t, attributes: *mut pthread_attr_t) -> Option<c_int> {
    // SAFETY: passed on to the caller.
    unsafe {
        let thread = thread::find(handle)?;
        let page = page_size();
        // The headroom of the hooks is left out, as the thread has not asked for it.
        let size = thread.stack_size.next_multiple_of(page);
        let state = match thread.joiner.load(SeqCst) {
            Thread::DETACHED => libc::PTHREAD_CREATE_DETACHED,
            _ => libc::PTHREAD_CREATE_JOINABLE,
        };
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setdetachstate(attributes, state);
        libc::pthread_attr_setguardsize(attributes, thread.guard_size.next_multiple_of(page));
        let mut cpus = std::mem::zeroed();
        let id = if thread.is_pinned() { thread.id } else { 0 };
        if libc::sched_getaffinity(id, size_of_val(&cpus), &mut cpus) == 0 {
            libc::pthread_attr_setaffinity_np(attributes, size_of_val(&cpus), &cpus);
        }
        let start = (thread.fiber.stack().end - size) as *mut c_void;
        Some(libc::pthread_attr_setstack(attributes, start, size))
    }
}
