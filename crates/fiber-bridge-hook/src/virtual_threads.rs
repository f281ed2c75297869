//! Threads that are fibers, for code that knows nothing of either.
//!
//! Inside [`enable`], `pthread_create` starts a *virtual thread*: a hooked fiber with fresh
//! thread-locals, which costs no kernel thread while it waits. So do
//! `std::thread::spawn`, scoped threads, tokio's workers and blocking pool, rayon, and C libraries.
//!
//! ```
//! use std::thread;
//! use std::time::Duration;
//! use fiber_bridge_hook::virtual_threads;
//!
//! let sum: u32 = virtual_threads::enable(|| {
//!     let nap = |n| thread::spawn(move || (thread::sleep(Duration::from_millis(10)), n).1);
//!     let threads: Vec<_> = (0..1000).map(nap).collect();
//!     threads.into_iter().map(|thread| thread.join().unwrap()).sum()
//! });
//! assert_eq!(sum, 499_500);
//! ```
//!
//! A virtual thread keeps pthread's contract. One that uses what only a kernel thread has, such as
//! its affinity, gets a kernel thread for good. `docs/virtual-threads.md` has the whole list.

use std::marker::PhantomData;

use fiber_bridge::interpose;

use crate::check;

/// Calls `body` so that the threads which it starts are virtual, and those which they start.
///
/// The caller itself stays what it is. The threads run on the [current
/// runtime](fiber_bridge::Handle::current), and outlive this call and that runtime's shutdown as
/// real ones would. Where fibers can have no [identities](fiber_bridge::runtime::Carriers), or the
/// hooks [cannot take effect](crate::check), threads stay real.
///
/// ```
/// use fiber_bridge::runtime::Carriers;
/// use fiber_bridge::{Handle, fiber};
/// use fiber_bridge_hook::virtual_threads;
///
/// let thread = virtual_threads::enable(|| std::thread::spawn(fiber::is_fiber));
/// assert_eq!(thread.join().unwrap(), Handle::current().carriers() == Carriers::Identities);
/// ```
pub fn enable<T>(body: impl FnOnce() -> T) -> T {
    let _setting = __enter();
    body()
}

/// Calls `body` so that the threads which it starts are real again, and those which they start.
///
/// ```
/// use fiber_bridge::fiber;
/// use fiber_bridge_hook::virtual_threads::{disable, enable};
///
/// let thread = enable(|| disable(|| std::thread::spawn(fiber::is_fiber)));
/// assert!(!thread.join().unwrap());
/// ```
pub fn disable<T>(body: impl FnOnce() -> T) -> T {
    let _setting = Setting::begin(false);
    body()
}

/// Makes the threads that the caller starts virtual from now on, in a program that has no other use
/// for the runtime. `start_runtime` is called before each, and says whether there is one, and
/// hooks that are in effect.
#[doc(hidden)]
pub fn __enable_for_program(start_runtime: fn() -> bool) {
    #[cfg(hooks)]
    crate::pthread::enable_for_program(start_runtime);
    #[cfg(not(hooks))]
    let _ = start_runtime;
}

/// Calls `start`, which opens up to `count` descriptors for such a program's runtime, and keeps those
/// out of the program's way, unless that has another thread already.
#[doc(hidden)]
pub fn __reserve_descriptors<T>(count: usize, start: impl FnOnce() -> T) -> T {
    cfg_select! {
        hooks => match crate::thread::census::is_alone() {
            true => crate::reserved::all_opened_by(count, start),
            false => start(),
        },
        _ => (count, start()).1,
    }
}

/// What the attribute puts at the start of a function.
#[doc(hidden)]
pub fn __enter() -> impl Sized {
    Setting::begin(check::are_in_effect())
}

/// Puts the caller's earlier setting back when it is dropped, which must be on the same thread.
struct Setting(Option<bool>, PhantomData<*const ()>);

impl Setting {
    fn begin(is_enabled: bool) -> Setting {
        // A job that shares thread-locals would leave it to others, and may come back to another's.
        Setting((!interpose::shares_thread_locals()).then(|| replace(is_enabled)), PhantomData)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        self.0.map(replace);
    }
}

fn replace(is_enabled: bool) -> bool {
    cfg_select! {
        hooks => crate::thread::Local::get().is_enabled.replace(is_enabled),
        _ => is_enabled,
    }
}
