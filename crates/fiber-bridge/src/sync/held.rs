//! A guard that is mapped hands on the duty to release its lock.

use super::permits::Permits;
use super::shares::{Access, Shares};

/// A lock that is held until this is dropped, whatever the type of its value.
pub(super) enum Held<'a> {
    Mutex(&'a Permits),
    RwLock(&'a Shares, Access),
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        match *self {
            Self::Mutex(permits) => permits.release(1),
            Self::RwLock(shares, access) => shares.release(access, None),
        }
    }
}
