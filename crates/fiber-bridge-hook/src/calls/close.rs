//! The calls that free a descriptor's number. Any thread may make one while a fiber waits.

use libc::{c_int, c_uint};

use crate::descriptor::Fd;
use crate::hook::hooks;
use crate::lease;

hooks! {
    everywhere(real):

    fn close(fd: c_int) -> c_int {
        if lease::exists(fd) {
            lease::revoke(fd..=fd);
        }
        real(fd)
    }

    fn dup2(old: c_int, new: c_int) -> c_int {
        replacing(old, new);
        real(old, new)
    }

    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
        if flags & !libc::O_CLOEXEC == 0 {
            replacing(old, new);
        }
        real(old, new, flags)
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        if flags == 0 {
            let clamp = |fd| c_int::try_from(fd).unwrap_or(c_int::MAX);
            lease::revoke(clamp(first)..=clamp(last));
        }
        real(first, last, flags)
    }
}

fn replacing(old: c_int, new: c_int) {
    if lease::exists(new) && old != new && Fd(old).is_open() {
        lease::revoke(new..=new);
    }
}
