//! `SO_RCVLOWAT`, the least that a blocking read returns. Few programs set it, so reads do not ask
//! for it until this process has.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_int, c_void, socklen_t};

use crate::descriptor::Fd;
use crate::hook::hooks;

static IN_USE: AtomicBool = AtomicBool::new(false);

hooks! {
    everywhere(real):

    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, length: socklen_t) -> c_int {
        if (level, name) == (libc::SOL_SOCKET, libc::SO_RCVLOWAT) {
            IN_USE.store(true, Relaxed);
        }
        real(fd, level, name, value, length)
    }
}

pub(super) fn is_below(fd: Fd, bytes: usize) -> bool {
    IN_USE.load(Relaxed) && fd.option(libc::SO_RCVLOWAT).is_some_and(|mark| bytes < mark as usize)
}
