//! The platform that needs only POSIX and mio. It offers what `linux` does, which says what each
//! item means. Where POSIX has no such call, the answer is the one that an old Linux or a sandbox
//! would give, so the rest of the crate needs no second way to go on.

pub(crate) mod file;
pub(super) mod futex;
pub(crate) mod memory;
mod oneshot;
pub(crate) mod poll;
pub(crate) mod process;
pub(crate) mod socket;
pub(crate) mod thread;
