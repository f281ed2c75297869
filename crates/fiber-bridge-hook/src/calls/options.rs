//! Settings that change how a call waits: two socket options, and a file in an epoll instance. Few
//! programs have them, so no call asks about them until this process has.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::{c_int, c_void, socklen_t, timeval};

use crate::descriptor::Fd;
use crate::hook::hooks;

static HAS_LOW_WATER: AtomicBool = AtomicBool::new(false);
static HAS_WATCHED_FILE: AtomicBool = AtomicBool::new(false);
static HAS_OVERDUE: AtomicBool = AtomicBool::new(false);
/// A bit for each socket that has been given a negative timeout, by inode modulo their number.
static OVERDUE: [AtomicU64; 1 << 12] = [const { AtomicU64::new(0) }; _];

hooks! {
    everywhere(real):

    fn setsockopt(
        fd: c_int, level: c_int, name: c_int, value: *const c_void, length: socklen_t,
    ) -> c_int {
        let result = real(fd, level, name, value, length);
        match (result, level, name) {
            (0, libc::SOL_SOCKET, libc::SO_RCVLOWAT) => HAS_LOW_WATER.store(true, Relaxed),
            (0, libc::SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO)
                if value.cast::<timeval>().read_unaligned().tv_sec < 0 =>
            {
                overdue_bit(Fd(fd)).inspect(|(word, bit)| _ = word.fetch_or(*bit, Relaxed));
                HAS_OVERDUE.store(true, Relaxed);
            }
            _ => {}
        }
        result
    }

    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut libc::epoll_event) -> c_int {
        let result = real(epoll, operation, fd, event);
        let is_urgent = || event.read_unaligned().events & libc::EPOLLPRI as u32 != 0;
        if result == 0 && operation != libc::EPOLL_CTL_DEL && is_urgent() && Fd(fd).is_kernels_file() {
            HAS_WATCHED_FILE.store(true, Relaxed);
        }
        result
    }
}

/// Whether an epoll instance may hold a file [whose events](crate::blocked::Blocked::has_file) go
/// to whoever looks first.
pub(super) fn may_watch_file() -> bool {
    HAS_WATCHED_FILE.load(Relaxed)
}

/// Whether a blocking read would wait for more, because of `SO_RCVLOWAT`.
pub(super) fn is_below_low_water(fd: Fd, bytes: usize) -> bool {
    let mark = || fd.option(libc::SO_RCVLOWAT);
    HAS_LOW_WATER.load(Relaxed) && mark().is_some_and(|mark| bytes < mark as usize)
}

/// Whether its timeout may be negative. Calls then never wait, but the kernel reports no timeout.
#[inline]
pub(super) fn may_be_overdue(fd: Fd) -> bool {
    HAS_OVERDUE.load(Relaxed)
        && overdue_bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
}

fn overdue_bit(fd: Fd) -> Option<(&'static AtomicU64, u64)> {
    let inode = fd.status().ok()?.st_ino as usize;
    Some((&OVERDUE[inode / 64 % OVERDUE.len()], 1 << (inode % 64)))
}
