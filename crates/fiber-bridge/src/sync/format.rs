//! Locks and their guards are formatted as parking_lot's are.

use std::fmt;

/// Shows a lock's value if a `guard` for it could be had.
pub(super) fn debug_lock(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    guard: Option<impl fmt::Debug>,
) -> fmt::Result {
    match guard {
        Some(guard) => f.debug_struct(name).field("data", &guard).finish(),
        None => f.debug_struct(name).field("data", &format_args!("<locked>")).finish(),
    }
}

macro_rules! format_as_value {
    ($guard:ident) => {
        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&**self, f)
            }
        }

        impl<T: ?Sized + fmt::Display> fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&**self, f)
            }
        }
    };
}
pub(super) use format_as_value;
