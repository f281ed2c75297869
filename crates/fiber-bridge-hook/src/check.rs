//! Finds out whether the process really calls these hooks.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, mem};

use fiber_bridge::interpose;

use crate::hook::are_handlers_wrapped;
use crate::{loader, locks, startup};

/// The process's calls into libc do not reach this copy of the hooks.
///
/// That is so when the crate is part of a library that was loaded with `dlopen`, when the linker
/// was told to hide its symbols, and when another object defines them first.
///
/// ```
/// if let Err(error) = fiber_bridge_hook::check() {
///     eprintln!("each blocking call will hold a thread: {error}");
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotInterposed {
    symbol: String,
    found_in: String,
    hooks_in: String,
}

impl NotInterposed {
    /// The first call that was found not to be hooked.
    ///
    /// ```
    /// let unhooked = fiber_bridge_hook::check().map_err(|error| error.symbol().to_owned());
    /// assert_eq!(unhooked, Ok(()));
    /// ```
    pub fn symbol(&self) -> &str {
        &self.symbol
    }
}

impl fmt::Display for NotInterposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let NotInterposed { symbol, found_in, hooks_in } = self;
        write!(
            f,
            "libc's calls are not hooked: `{symbol}` resolves to {found_in}, but the hooks are in \
             {hooks_in}. Link fiber-bridge-hook into the executable, not into a library that is \
             loaded with dlopen, and do not hide its symbols with --exclude-libs or a version script"
        )
    }
}

impl std::error::Error for NotInterposed {}

/// Says whether the hooks are in effect, for a program that would rather know at its start.
///
/// It cannot see that one library is bound past them, as one opened with `RTLD_DEEPBIND` is.
///
/// ```
/// fiber_bridge_hook::check()?;
/// # Ok::<(), fiber_bridge_hook::NotInterposed>(())
/// ```
///
/// # Errors
///
/// If the dynamic linker resolves any hooked call to another object.
pub fn check() -> Result<(), NotInterposed> {
    VERDICT.clone()
}

static VERDICT: LazyLock<Result<(), NotInterposed>> = LazyLock::new(|| {
    let (our_base, hooks_in) = object_at((&raw const VERDICT).cast());
    for name in startup::symbols().map(|symbol| symbol.name()) {
        let address = loader::definition_of(name);
        // This glibc is too old to have it, so nobody calls it.
        if address.is_null() {
            continue;
        }
        let (base, found_in) = object_at(address);
        if base != our_base {
            let symbol = name.to_string_lossy().into_owned();
            return Err(NotInterposed { symbol, found_in, hooks_in });
        }
    }
    Ok(())
});

/// Whether the hooks can be turned on. The first time that they cannot, it logs why.
pub(crate) fn are_in_effect() -> bool {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let why: &dyn fmt::Display = match &*VERDICT {
        Ok(()) if are_handlers_wrapped() => {
            locks::prepare();
            return true;
        }
        Ok(()) => &"libc's calls are not hooked: the process has too many signal handlers",
        Err(error) => error,
    };
    if !WARNED.swap(true, Relaxed) {
        interpose::warn(format_args!("{why}. Each blocking call holds a kernel thread instead"));
    }
    false
}

/// The base address and the path of the object that holds `address`.
fn object_at(address: *const c_void) -> (usize, String) {
    // SAFETY: `dladdr` takes any address. It fills `info`, whose name is then a C string or null.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 || info.dli_fname.is_null() {
            return (0, "no loaded object".into());
        }
        (info.dli_fbase.addr(), CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned())
    }
}
