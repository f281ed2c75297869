//! Waiting for any of several descriptors. The real call, with no timeout, gives every answer.
//!
//! A call with a signal mask is there to be interrupted, which only a kernel thread can be.

use std::time::Duration;
use std::{fs, io, ptr, slice};

use libc::{c_int, c_ulong, epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use super::options;
use crate::blocked::{Blocked, Woken, share_worker};
use crate::clock::duration;
use crate::descriptor::Fd;
use crate::hook::{checked, fail, hold_thread, hooks, is};
use crate::lease::Lease;
use crate::thread::interrupt::defer_handlers;

const NO_TIME: timespec = timespec { tv_sec: 0, tv_nsec: 0 };

hooks! {
    fn poll(entries: *mut pollfd, count: nfds_t, milliseconds: c_int) -> c_int {
        poll_entries(entries, count, from_milliseconds(milliseconds))
    }

    fn ppoll(
        entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t,
    ) -> c_int {
        if !mask.is_null() {
            return masked(timeout, || libc::ppoll(entries, count, timeout, mask));
        }
        poll_entries(entries, count, timeout.as_ref().map(duration).transpose()?)
    }

    fn select(
        count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set,
        timeout: *mut timeval,
    ) -> c_int {
        let mut left = timeout.as_ref().map(from_timeval).transpose()?;
        let result = select_sets(count, [read, write, except], &mut left);
        if let Some(left) = left {
            let tv_sec = left.as_secs().try_into().unwrap_or(libc::time_t::MAX);
            *timeout = timeval { tv_sec, tv_usec: left.subsec_micros().into() };
        }
        result
    }

    fn pselect(
        count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set,
        timeout: *const timespec, mask: *const sigset_t,
    ) -> c_int {
        if !mask.is_null() {
            return masked(timeout, || libc::pselect(count, read, write, except, timeout, mask));
        }
        let mut timeout = timeout.as_ref().map(duration).transpose()?;
        select_sets(count, [read, write, except], &mut timeout)
    }

    fn epoll_wait(fd: c_int, events: *mut epoll_event, room: c_int, milliseconds: c_int) -> c_int {
        wait_for_events(fd, events, room, from_milliseconds(milliseconds))
    }

    fn epoll_pwait(
        fd: c_int, events: *mut epoll_event, room: c_int, milliseconds: c_int,
        mask: *const sigset_t,
    ) -> c_int {
        match (mask.is_null(), milliseconds) {
            (true, _) => wait_for_events(fd, events, room, from_milliseconds(milliseconds)),
            (false, 0) => checked(libc::epoll_pwait(fd, events, room, 0, mask)),
            (false, _) => hold_thread(),
        }
    }

    fn epoll_pwait2(
        fd: c_int, events: *mut epoll_event, room: c_int, timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        if !mask.is_null() {
            return masked(timeout, || libc::epoll_pwait2(fd, events, room, timeout, mask));
        }
        wait_for_events(fd, events, room, timeout.as_ref().map(duration).transpose()?)
    }
}

/// # Safety
///
/// As for `epoll_wait`.
unsafe fn wait_for_events(
    fd: c_int,
    events: *mut epoll_event,
    room: c_int,
    mut timeout: Option<Duration>,
) -> io::Result<c_int> {
    if options::may_watch_file() && timeout != Some(Duration::ZERO) {
        return hold_thread();
    }
    // SAFETY: passed on to the caller.
    let probe = || checked(unsafe { libc::epoll_wait(fd, events, room, 0) });
    let result =
        multiplex(|| Blocked::on_epoll(Fd(fd)), &mut timeout, probe, |_| fail(libc::EBADF));
    // Event loops cannot bear an error from this call, but they can the end of their connections.
    let is_interrupted = result.as_ref().is_err_and(|error| is(error, libc::ECANCELED));
    match (is_interrupted && Fd(fd).sever_members()).then(probe) {
        Some(Ok(events @ 1..)) => Ok(events),
        _ => result,
    }
}

fn from_milliseconds(milliseconds: c_int) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

fn from_timeval(time: &timeval) -> io::Result<Duration> {
    let (Ok(seconds), Ok(micros)) = (time.tv_sec.try_into(), time.tv_usec.try_into()) else {
        return fail(libc::EINVAL);
    };
    Ok(Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros)))
}

/// Calls `probe` until it finds something, and leaves in `timeout` what remains of it. `closed`
/// answers in its place if one of the descriptors is closed meanwhile.
fn multiplex(
    prepare: impl Fn() -> Blocked,
    timeout: &mut Option<Duration>,
    probe: impl Fn() -> io::Result<c_int>,
    closed: impl Fn(&[Lease]) -> io::Result<c_int>,
) -> io::Result<c_int> {
    if *timeout == Some(Duration::ZERO) {
        return probe();
    }
    defer_handlers();
    match share_worker(&prepare, || true) {
        // The call has not begun, so it is as if the descriptor had been closed before it.
        Err(error) if is(&error, libc::EBADF) => {}
        result => result?,
    }
    let mut ready = probe()?;
    if ready > 0 {
        return Ok(ready);
    }
    let mut blocked = prepare();
    if blocked.has_file() {
        return hold_thread();
    }
    blocked.set_timeout(*timeout);
    let mut woken = Woken::Retry;
    while ready == 0 && woken != Woken::TimedOut {
        let waited = blocked.wait(None);
        *timeout = blocked.time_left();
        woken = waited?;
        ready = if woken == Woken::Closed { closed(blocked.leases())? } else { probe()? };
    }
    Ok(ready)
}

/// # Safety
///
/// `timeout` must be null or valid.
unsafe fn masked(timeout: *const timespec, call: impl FnOnce() -> c_int) -> io::Result<c_int> {
    // SAFETY: passed on to the caller.
    let only_looks =
        unsafe { timeout.as_ref() }.is_some_and(|it| (it.tv_sec, it.tv_nsec) == (0, 0));
    if only_looks { checked(call()) } else { hold_thread() }
}

/// # Safety
///
/// As for `ppoll`.
unsafe fn poll_entries(
    entries: *mut pollfd,
    count: nfds_t,
    mut timeout: Option<Duration>,
) -> io::Result<c_int> {
    // SAFETY: passed on to the caller.
    let probe = || checked(unsafe { libc::ppoll(entries, count, &NO_TIME, ptr::null()) });
    let all = || match entries.is_null() {
        true => &mut [],
        // SAFETY: passed on to the caller. No two of these slices are in use at once.
        false => unsafe { slice::from_raw_parts_mut(entries, count as usize) },
    };
    let closed = |leases: &[Lease]| {
        probe()?;
        for fd in leases.iter().filter(|lease| lease.is_revoked()).map(Lease::fd) {
            all().iter_mut().filter(|it| it.fd == fd).for_each(|it| it.revents = libc::POLLNVAL);
        }
        Ok(all().iter().filter(|entry| entry.revents != 0).count() as c_int)
    };
    let fds = || all().iter().map(|entry| (Fd(entry.fd), entry.events));
    multiplex(|| Blocked::on(fds()), &mut timeout, probe, closed)
}

/// # Safety
///
/// As for `pselect`.
unsafe fn select_sets(
    count: c_int,
    sets: [*mut fd_set; 3],
    timeout: &mut Option<Duration>,
) -> io::Result<c_int> {
    const BITS: usize = c_ulong::BITS as usize;
    const EVENTS: [i16; 3] = [libc::POLLIN, libc::POLLOUT, libc::POLLPRI];

    let Ok(count) = usize::try_from(count) else { return fail(libc::EINVAL) };
    // Callers pass their limit on descriptors with smaller sets, as the kernel stops at its table's end.
    let room = if count > libc::FD_SETSIZE { table_size() } else { Some(count) };
    let Some(count) = room.map(|room| room.min(count)) else { return hold_thread() };
    // SAFETY: passed on to the caller.
    let words =
        |set: *mut fd_set| unsafe { slice::from_raw_parts(set.cast(), count.div_ceil(BITS)) };
    let asked: [Vec<c_ulong>; 3] =
        sets.map(|set| if set.is_null() { Vec::new() } else { words(set).to_vec() });
    // A call that fails leaves the sets as they were.
    let restore = || {
        for (set, words) in sets.iter().zip(&asked).filter(|(set, _)| !set.is_null()) {
            // SAFETY: that is where the words came from.
            unsafe { set.cast::<c_ulong>().copy_from(words.as_ptr(), words.len()) };
        }
    };
    let probe = || {
        restore();
        let [read, write, except] = sets;
        // SAFETY: passed on to the caller.
        checked(unsafe {
            libc::pselect(count as c_int, read, write, except, &NO_TIME, ptr::null())
        })
    };
    let events = |fd: usize| {
        let has =
            |words: &[c_ulong]| words.get(fd / BITS).is_some_and(|it| it >> (fd % BITS) & 1 == 1);
        asked.iter().zip(EVENTS).filter(|(words, _)| has(words)).map(|(_, event)| event).sum()
    };
    let fds = || (0..count).map(|fd| (Fd(fd as c_int), events(fd))).filter(|watch| watch.1 != 0);
    multiplex(|| Blocked::on(fds()), timeout, probe, |_| fail(libc::EBADF))
        .inspect_err(|_| restore())
}

/// How many descriptors the kernel has made room for in this process.
fn table_size() -> Option<usize> {
    let status = fs::read_to_string("/proc/thread-self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("FDSize:")?.trim().parse().ok())
}
