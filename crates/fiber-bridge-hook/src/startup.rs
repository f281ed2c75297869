//! The list of all hooks, and what is done for them before `main`.

use std::ffi::{c_char, c_int};

use fiber_bridge::interpose;

use crate::hook::Symbol;
use crate::{calls, descriptor, epolls, forking, locks, pthread};

/// Every function that is hooked.
pub(crate) fn symbols() -> impl Iterator<Item = &'static Symbol> {
    let families = [&calls::FAMILIES[..], locks::FAMILIES, &pthread::FAMILIES];
    families.into_iter().flatten().copied().flatten().copied()
}

/// Finds the real functions before `main`, since `dlsym` cannot be called in a signal handler.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, *const *const c_char, *const *const c_char) = {
    extern "C" fn construct(_: c_int, _: *const *const c_char, _: *const *const c_char) {
        symbols().for_each(|symbol| _ = symbol.find());
        interpose::count_sections();
        // SAFETY: the handlers take no lock, and do not allocate.
        unsafe { libc::pthread_atfork(None, Some(forking::in_parent), Some(in_child)) };
    }
    construct
};

unsafe extern "C" fn in_child() {
    forking::in_child();
    // SAFETY: this is a new child.
    unsafe {
        descriptor::forget_all();
        epolls::forget_all();
        locks::forget_all();
    }
}
