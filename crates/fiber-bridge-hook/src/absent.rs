//! What stands in for `check` on a platform that has no hooks.

use std::fmt;

/// The process's calls into libc do not reach the hooks, because this platform has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotInterposed(());

impl NotInterposed {
    /// The first call that was found not to be hooked.
    pub fn symbol(&self) -> &str {
        "read"
    }
}

impl fmt::Display for NotInterposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("libc's calls are not hooked: that needs Linux with a dynamically linked glibc")
    }
}

impl std::error::Error for NotInterposed {}

/// Says whether the hooks are in effect, for a program that would rather know at its start.
///
/// ```
/// if let Err(why) = fiber_bridge_hook::check() {
///     eprintln!("{why}");
/// }
/// ```
///
/// # Errors
///
/// Always, on this platform.
pub fn check() -> Result<(), NotInterposed> {
    Err(NotInterposed(()))
}

pub(crate) fn are_in_effect() -> bool {
    false
}
