//! The calls that free a descriptor's number. Any thread may make one while a fiber waits.

use libc::{c_int, c_uint};

use crate::descriptor::Fd;
use crate::hook::{hooks, set_errno};
use crate::{lease, reserved};

hooks! {
    everywhere(real):

    fn close(fd: c_int) -> c_int {
        if reserved::contains(fd) {
            return failure(libc::EBADF);
        }
        if lease::exists(fd) {
            lease::revoke(fd..=fd);
        }
        real(fd)
    }

    fn dup2(old: c_int, new: c_int) -> c_int {
        replacing(old, new, || real(old, new))
    }

    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
        let real = || real(old, new, flags);
        if flags & !libc::O_CLOEXEC == 0 { replacing(old, new, real) } else { real() }
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        if flags != 0 || first > last {
            return real(first, last, flags);
        }
        let clamp = |fd| c_int::try_from(fd).unwrap_or(c_int::MAX);
        lease::revoke(clamp(first)..=clamp(last));
        let mut next = first;
        for kept in reserved::within(clamp(first)..=clamp(last)).map(|fd| fd as c_uint) {
            if next < kept && real(next, kept - 1, 0) != 0 {
                return -1;
            }
            next = kept + 1;
        }
        if next <= last { real(next, last, 0) } else { 0 }
    }

    fn closefrom(first: c_int) -> () {
        if close_range(first.max(0) as c_uint, c_uint::MAX, 0) != 0 {
            real(first);
        }
    }
}

fn replacing(old: c_int, new: c_int, real: impl FnOnce() -> c_int) -> c_int {
    // The kernel gives that for a number which another thread is taking.
    if reserved::contains(new) {
        return failure(libc::EBUSY);
    }
    if lease::exists(new) && old != new && Fd(old).is_open() {
        lease::revoke(new..=new);
    }
    real()
}

fn failure(error: c_int) -> c_int {
    set_errno(error);
    -1
}
