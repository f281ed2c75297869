//! What every hook has in common: the way past it, and the way into it.
//!
//! # Rules
//!
//! 1. A hook's body runs with the hooks off, so a call that it makes to `libc` is the real one.
//! 2. Its arguments are as valid as the man page demands of the caller. A body hands them to the
//!    real call, and reads no more through them than that call would.
//! 3. `errno` is written last, after any wait: with the error, or else with what it held before.
//! 4. A body never unwinds. The real call may, when its thread is cancelled with `pthread_cancel`,
//!    and so may the end of a hook in a virtual thread. The frames around a body own nothing.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{
    AtomicBool, AtomicPtr,
    Ordering::{Relaxed, SeqCst},
};
use std::{io, ptr};

use fiber_bridge::interpose;

use crate::loader::LoadLock;
use crate::thread::{self, interrupt};

/// Defines libc's functions, and a list of them called `SYMBOLS`.
///
/// Under `hooks!` each body runs in a hooked fiber only, and returns anything that converts into
/// an [`Answer`]. Under `hooks! { everywhere(real): }` it runs on every call, outside rules 1 and 3,
/// and `real` is libc's function.
macro_rules! hooks {
    (everywhere($real:ident): $(
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block
    )*) => {
        pub(crate) static SYMBOLS: &[&crate::hook::Symbol] = &[$(&$name::SYMBOL),*];
        $(
            mod $name {
                pub(super) static SYMBOL: crate::hook::Symbol =
                    crate::hook::Symbol::new(concat!(stringify!($name), "\0"));
            }

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($arg: $type),*) -> $result {
                type Real = unsafe extern "C-unwind" fn($($type),*) -> $result;
                // SAFETY: libc's function has this signature. The rest is rule 2 of `hook`.
                unsafe {
                    let $real = std::mem::transmute::<*mut libc::c_void, Real>($name::SYMBOL.real());
                    $body
                }
            }
        )*
    };
    ($(fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {
        hooks!(everywhere(real): $(fn $name($($arg: $type),*) -> $result {
            type Real = unsafe extern "C-unwind" fn($($type),*) -> $result;
            #[inline(never)]
            #[allow(unused_unsafe, clippy::too_many_arguments)]
            unsafe extern "C-unwind" fn hooked(real: Real, $($arg: $type),*) -> $result {
                // SAFETY: rule 2 of `hook`.
                crate::hook::enter(|| unsafe { $body }, || unsafe { real($($arg),*) })
            }
            if crate::hook::is_on() { hooked(real, $($arg),*) } else { real($($arg),*) }
        })*);
    };
}
pub(crate) use hooks;

/// One of libc's functions.
pub(crate) struct Symbol {
    name: &'static CStr,
    real: AtomicPtr<c_void>,
}

impl Symbol {
    pub(crate) const fn new(name: &'static str) -> Symbol {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { unreachable!() };
        Symbol { name, real: AtomicPtr::new(ptr::null_mut()) }
    }

    pub(crate) fn name(&self) -> &'static CStr {
        self.name
    }

    /// The definition that ours hides.
    #[inline]
    pub(crate) fn real(&self) -> *mut c_void {
        let real = self.real.load(Relaxed);
        if real.is_null() { self.find_late() } else { real }
    }

    /// For a call from a constructor that runs before ours.
    #[cold]
    extern "C" fn find_late(&self) -> *mut c_void {
        let real = self.find();
        assert!(!real.is_null(), "fiber-bridge-hook cannot find {:?} in libc", self.name);
        real
    }

    pub(crate) fn find(&self) -> *mut c_void {
        let (before, name) = (errno(), self.name.as_ptr());
        // SAFETY: the names are C strings.
        let real = unsafe {
            match version_in_use(self.name.to_bytes()).filter(|_| cfg!(target_arch = "x86_64")) {
                Some(version) => libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr()),
                None => libc::dlsym(libc::RTLD_NEXT, name),
            }
        };
        self.real.store(real, Relaxed);
        set_errno(before);
        real
    }
}

/// Before glibc 2.36, `dlsym` gives a version of these functions that no program uses any more.
fn version_in_use(name: &[u8]) -> Option<&'static CStr> {
    match name {
        b"pthread_cond_clockwait" => None,
        b"timer_create" => Some(c"GLIBC_2.3.3"),
        _ if name.starts_with(b"pthread_cond_") => Some(c"GLIBC_2.3.2"),
        _ if name.ends_with(b"affinity") || name.ends_with(b"affinity_np") => Some(c"GLIBC_2.3.4"),
        _ => None,
    }
}

static HAS_BARE_HANDLER: AtomicBool = AtomicBool::new(false);

/// Notes that a signal handler will run with no sign of that, so that no hook may suspend any more.
pub(crate) fn note_bare_handler() {
    HAS_BARE_HANDLER.store(true, SeqCst);
}

/// Whether every signal handler runs in a critical section.
#[inline]
pub(crate) fn are_handlers_wrapped() -> bool {
    !HAS_BARE_HANDLER.load(SeqCst)
}

/// Whether a hook that is called now may suspend its caller.
#[inline]
pub(crate) fn is_on() -> bool {
    interpose::is_enabled() && are_handlers_wrapped() && !thread::waits_in_kernel()
}

/// What a call returns, and the `errno` that it sets, if any.
pub(crate) struct Answer<T>(pub(crate) T, pub(crate) Option<c_int>);

impl<T: From<i8>> From<io::Result<T>> for Answer<T> {
    fn from(result: io::Result<T>) -> Self {
        match result {
            Ok(value) => Answer(value, None),
            // The one error without a number is that the default runtime could not be started.
            Err(error) => Answer((-1).into(), Some(error.raw_os_error().unwrap_or(libc::ENOMEM))),
        }
    }
}

/// The answer of a call that returns its error. With `None` the real call is made.
impl From<Option<c_int>> for Answer<c_int> {
    fn from(code: Option<c_int>) -> Self {
        code.map_or(Answer(0, Some(PASS)), |code| Answer(code, None))
    }
}

/// What a body returns to have the real call made, which is unlikely to block for long.
pub(crate) fn pass<T>() -> io::Result<T> {
    fail(PASS)
}

/// Calls `body` with the hooks off, and leaves `errno` as it was. No `pthread_cancel` unwinds it.
pub(crate) fn aside<T>(body: impl FnOnce() -> T) -> T {
    let (before, hook) = (errno(), interrupt::begin_hook(true));
    let value = interpose::disable(body);
    interrupt::end_hook(hook);
    set_errno(before);
    value
}

/// Keeps a panic from unwinding into a hook's caller (rule 4).
#[inline(always)]
pub(crate) fn or_abort<T>(body: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
        .unwrap_or_else(|_| std::process::abort())
}

/// Runs a hook's body, by rules 1 and 3.
#[inline]
pub(crate) fn enter<T, A: Into<Answer<T>>>(
    body: impl FnOnce() -> A,
    real: impl FnOnce() -> T,
) -> T {
    let (before, hook) = (errno(), interrupt::begin_hook(false));
    let answer = || {
        let answer: Answer<T> = body().into();
        if answer.1 == Some(HOLD_THREAD) {
            hand_over();
        }
        answer
    };
    let Answer(value, error) = or_abort(|| interpose::disable(answer));
    let restarts = interrupt::end_hook(hook) && error == Some(libc::EINTR);
    if restarts || matches!(error, Some(HOLD_THREAD | PASS)) {
        set_errno(before);
        return real();
    }
    set_errno(error.unwrap_or(before));
    value
}

/// Gives the worker to another thread, unless that could not start now.
pub(crate) fn hand_over() {
    if !LoadLock::get().is_held() {
        interpose::hand_over();
    }
}

/// Makes a call that blocks, once another thread has the worker.
pub(crate) fn on_this_thread<T>(call: impl FnOnce() -> T) -> Answer<T> {
    let before = errno();
    hand_over();
    set_errno(before);
    Answer(call(), Some(errno()))
}

/// No `errno` is negative.
const HOLD_THREAD: c_int = -1;
const PASS: c_int = -2;

/// What a body that has had no effect yet returns if it has no readiness to wait for. The worker is
/// then handed over, and the real call made on this thread.
pub(crate) fn hold_thread<T>() -> io::Result<T> {
    fail(HOLD_THREAD)
}

/// The result of a call that returns -1 and sets `errno`.
pub(crate) fn checked<T: From<i8> + PartialEq>(value: T) -> io::Result<T> {
    if value == (-1).into() { Err(io::Error::last_os_error()) } else { Ok(value) }
}

pub(crate) fn fail<T>(errno: c_int) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}

pub(crate) fn is(error: &io::Error, errno: c_int) -> bool {
    error.raw_os_error() == Some(errno)
}

pub(crate) fn errno() -> c_int {
    // SAFETY: glibc returns the address of this thread's variable.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(value: c_int) {
    // SAFETY: glibc returns the address of this thread's variable.
    unsafe { *libc::__errno_location() = value };
}
