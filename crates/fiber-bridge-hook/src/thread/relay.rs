//! Finds a taker for a signal to the process that every kernel thread blocks.
//!
//! A suspended virtual thread may be the only one that does not block it, which the kernel cannot
//! know. A thread of ours therefore hears of each signal that stays pending, and has such a virtual
//! thread resumed. That puts its mask in force, and the kernel does the rest.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem, thread};

use fiber_bridge::interpose;

use super::raw;
use super::record::with_living;
use crate::reserved::Reserved;

/// The milliseconds after which it looks whether the thread that it chose has taken the signal.
const RETRY_MILLIS: i32 = 10;

/// Starts the relay, unless it has been.
pub(super) fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if !HAS_STARTED.load(Relaxed) && !HAS_STARTED.swap(true, Relaxed) {
        let mask = raw::swap_mask(Some(raw::ALL_BLOCKED));
        let builder = thread::Builder::new().name("fiber-signals".into());
        let started =
            listen().and_then(|fds| interpose::start_kernel_thread(builder, || relay(fds)));
        raw::swap_mask(Some(mask));
        HAS_STARTED.store(started.is_ok(), Relaxed);
    }
}

/// Returns an epoll instance that has an event for each signal, and the signalfd in it.
fn listen() -> io::Result<[Reserved; 2]> {
    // SAFETY: each descriptor is new, and each pointer is to a local of the right type.
    unsafe {
        let own = |fd| match fd {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(Reserved::new(OwnedFd::from_raw_fd(fd))),
        };
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        let signals = own(libc::signalfd(-1, &all, libc::SFD_CLOEXEC))?;
        let epoll = own(libc::epoll_create1(libc::EPOLL_CLOEXEC))?;
        let mut event =
            libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: 0 };
        match libc::epoll_ctl(
            epoll.as_raw_fd(),
            libc::EPOLL_CTL_ADD,
            signals.as_raw_fd(),
            &mut event,
        ) {
            0 => Ok([epoll, signals]),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn relay(fds: [Reserved; 2]) {
    // The program may close them, and their numbers are then another's.
    let ([epoll, _signals], mut limit) = (fds.map(mem::ManuallyDrop::new), -1);
    raw::swap_mask(Some(raw::ALL_BLOCKED));
    loop {
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        // SAFETY: there is room for one event.
        if unsafe { libc::epoll_wait(epoll.as_raw_fd(), &mut event, 1, limit) } < 0
            && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted
        {
            return;
        }
        let taker = Some(raw::pending()).filter(|&pending| pending != 0).and_then(|pending| {
            with_living(|living| {
                living.values().find(|thread| pending & !thread.mask.load(Relaxed) != 0).cloned()
            })?
        });
        limit = taker.inspect(|thread| thread.fiber.nudge()).map_or(-1, |_| RETRY_MILLIS);
    }
}
