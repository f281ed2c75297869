//! The runtime's own descriptors, in a program that does not know of them.
//!
//! Such a program may count on `open` to give the lowest number, and may close all that it has not
//! opened. So under the preloaded library they lie at high numbers, which the hooks do not close.

use std::fs::File;
use std::ops::{Deref, RangeInclusive};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::{iter, process};

/// The lowest of them, or zero if there are none.
static FIRST: AtomicI32 = AtomicI32::new(0);
/// Whether each number from that one on is the runtime's.
static IS_OURS: [AtomicBool; 1 << 12] = [const { AtomicBool::new(false) }; _];
/// The process that they are for. A child may close them.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Calls `body`, which opens up to `count` descriptors that last for ever, and reserves those. The
/// caller must be the only thread, or it would take what the others open meanwhile.
pub(crate) fn all_opened_by<T>(count: usize, body: impl FnOnce() -> T) -> T {
    // SAFETY: the call has no preconditions.
    let limit = unsafe { libc::sysconf(libc::_SC_OPEN_MAX) } as usize;
    // Programs pass their limit to `select`, and count on the kernel's table being no larger than a set.
    let first = limit.min(libc::FD_SETSIZE).saturating_sub(count).max(3) as RawFd;
    let placeholder = || File::open("/").ok().filter(|file| file.as_raw_fd() < first);
    let placeholders: Vec<_> = iter::from_fn(placeholder).collect();
    let numbers = || (first..).zip(&IS_OURS).take(count);
    let free: Vec<_> = numbers().filter(|(fd, _)| !is_open(*fd)).collect();
    let value = body();
    free.iter().for_each(|(fd, is_ours)| is_ours.store(is_open(*fd), SeqCst));
    drop(placeholders);
    OWNER.store(process::id(), SeqCst);
    FIRST.store(first, SeqCst);
    value
}

fn is_open(fd: RawFd) -> bool {
    // SAFETY: the command takes no argument.
    unsafe { libc::fcntl(fd, libc::F_GETFD) >= 0 }
}

#[inline]
fn flag(fd: RawFd) -> Option<&'static AtomicBool> {
    let first = Some(FIRST.load(SeqCst)).filter(|&first| first != 0 && fd >= first)?;
    IS_OURS.get((fd - first) as usize)
}

#[inline]
pub(crate) fn contains(fd: RawFd) -> bool {
    flag(fd).is_some_and(|is_ours| is_ours.load(SeqCst)) && OWNER.load(SeqCst) == process::id()
}

/// Those in a range, in order.
pub(crate) fn within(fds: RangeInclusive<RawFd>) -> impl Iterator<Item = RawFd> {
    (FIRST.load(SeqCst)..).take(IS_OURS.len()).filter(move |fd| fds.contains(fd) && contains(*fd))
}

/// A descriptor of the hooks' own, which is reserved if the runtime's are.
pub(crate) struct Reserved(File);

impl Reserved {
    pub(crate) fn new(fd: OwnedFd) -> Reserved {
        // SAFETY: the command takes an integer, and what it returns is a new descriptor.
        let moved = |first: RawFd| unsafe {
            let moved = libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD_CLOEXEC, first);
            (moved >= 0).then(|| OwnedFd::from_raw_fd(moved))
        };
        let moved = Some(FIRST.load(SeqCst)).filter(|&first| first != 0).and_then(moved);
        let file = File::from(moved.unwrap_or(fd));
        flag(file.as_raw_fd()).inspect(|is_ours| is_ours.store(true, SeqCst));
        Reserved(file)
    }
}

impl Deref for Reserved {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        flag(self.0.as_raw_fd()).inspect(|is_ours| is_ours.store(false, SeqCst));
    }
}
