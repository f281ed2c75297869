//! What stands in for identities where there are none.

use std::io;
use std::ops::Range;

use crate::sys::thread::Joinable;

pub(crate) enum Identity {}

impl Identity {
    pub(crate) fn new(_stack: Range<usize>) -> io::Result<Identity> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn number(&self) -> usize {
        match *self {}
    }

    pub(crate) fn address(&self) -> usize {
        match *self {}
    }

    pub(crate) unsafe fn enter(&self) {}

    pub(crate) unsafe fn leave(&self) {}

    pub(crate) unsafe fn end(&self) -> io::Result<Joinable> {
        match *self {}
    }

    pub(crate) unsafe fn free(_ended: Vec<Identity>) {}
}

pub(crate) fn self_test() -> Result<(), &'static str> {
    Err("identities need Linux with a dynamically linked glibc")
}

pub(crate) fn at_home<R>(body: impl FnOnce() -> R) -> R {
    body()
}

pub(crate) fn prefetch(_address: usize) {}

pub(crate) fn current_number() -> Option<usize> {
    None
}

#[cfg(feature = "tracing")]
pub(crate) fn next_number() -> usize {
    0
}

#[cfg(feature = "tracing")]
pub(crate) unsafe fn destroy_thread_locals() {}
