//! Waits for an epoll instance of the program's, which is watched with `poll`.
//!
//! The reactor's own epoll cannot take it. The kernel limits the paths by which one file may wake
//! nested instances, so with a hundred of them in the reactor, the next wait would fail, and so would
//! the program's own `epoll_ctl`. Every tokio runtime watches one file that they all share.
//!
//! Each worker polls a few beside its reactor. The rest are left to threads that do nothing else.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::{mem, thread};

use fiber_bridge::interpose::{self, Polled};

use crate::forking::PerProcess;
use crate::hook::checked;
use crate::reserved::Reserved;

/// The descriptor numbers that one thread serves. It looks at them all for each event.
const GROUP: RawFd = 1024;
/// The milliseconds for which a thread with nothing to watch stays.
const KEEP_ALIVE: i32 = 1000;

static WAITS: PerProcess<Mutex<Waits>> = PerProcess::new(Mutex::new(NO_WAITS));
const NO_WAITS: Waits = Waits { wakers: BTreeMap::new(), watchers: BTreeMap::new(), tickets: 0 };

struct Waits {
    /// By descriptor and ticket. A wait has ended once it is gone from here.
    wakers: BTreeMap<(RawFd, u64), Waker>,
    /// By group.
    watchers: BTreeMap<RawFd, Watcher>,
    tickets: u64,
}

struct Watcher {
    /// An eventfd, which has the thread make its list again.
    bell: Arc<Reserved>,
    has_list: bool,
}

/// One wait. Dropping it withdraws it.
pub(crate) enum EpollWait {
    OnWorker(Polled),
    OnThread(Watched),
}

impl EpollWait {
    /// Fails if it needs a thread to watch it, and none can be started.
    pub(crate) fn begin(fd: RawFd, waker: &Waker) -> io::Result<EpollWait> {
        match interpose::watch_with_poll(fd, waker) {
            Some(polled) => Ok(EpollWait::OnWorker(polled)),
            None => Watched::begin(fd, waker).map(EpollWait::OnThread),
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        match self {
            EpollWait::OnWorker(polled) => polled.has_ended(),
            EpollWait::OnThread(Watched(fd, ticket)) => {
                !lock().wakers.contains_key(&(*fd, *ticket))
            }
        }
    }
}

/// A descriptor that a thread watches, and the wait's ticket.
pub(crate) struct Watched(RawFd, u64);

impl Watched {
    fn begin(fd: RawFd, waker: &Waker) -> io::Result<Watched> {
        let mut waits = lock();
        if let Entry::Vacant(place) = waits.watchers.entry(fd / GROUP) {
            // SAFETY: the call takes no pointer, and the descriptor is new.
            let bell =
                unsafe { OwnedFd::from_raw_fd(checked(libc::eventfd(0, libc::EFD_CLOEXEC))?) };
            let bell = Arc::new(Reserved::new(bell));
            let ear = bell.clone();
            let builder = thread::Builder::new().name("fiber-epolls".into());
            interpose::start_kernel_thread(builder, move || watch(fd / GROUP, &ear))?;
            place.insert(Watcher { bell, has_list: false });
        }
        waits.tickets += 1;
        let ticket = waits.tickets;
        waits.wakers.insert((fd, ticket), waker.clone());
        outdate_list(waits, fd);
        Ok(Watched(fd, ticket))
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut waits = lock();
        // `poll` would keep open whichever file has the number.
        if let Some(_waker) = waits.wakers.remove(&(self.0, self.1)) {
            outdate_list(waits, self.0);
        }
    }
}

/// # Safety
///
/// As for [`PerProcess::renew`].
pub(crate) unsafe fn forget_all() {
    // SAFETY: passed on to the caller.
    unsafe { WAITS.renew(Mutex::new(NO_WAITS)) };
}

fn lock() -> MutexGuard<'static, Waits> {
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn outdate_list(mut waits: MutexGuard<'_, Waits>, fd: RawFd) {
    let watcher = waits.watchers.get_mut(&(fd / GROUP)).expect("a watcher outlasts its waits");
    let bell = mem::take(&mut watcher.has_list).then(|| watcher.bell.clone());
    drop(waits);
    let _cannot_overflow = bell.map(|bell| (&**bell).write(&1_u64.to_ne_bytes()));
}

fn watch(group: RawFd, mut ear: &File) {
    let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let keys = |first, last| (first, 0)..=(last, u64::MAX);
    let (mut list, mut has_idled) = (Vec::new(), false);
    loop {
        let mut waits = lock();
        let waiting = waits.wakers.range(keys(group * GROUP, group * GROUP + (GROUP - 1)));
        list.clear();
        list.extend(waiting.map(|(&(fd, _), _)| entry(fd)));
        list.dedup_by_key(|entry| entry.fd);
        if list.is_empty() && has_idled {
            waits.watchers.remove(&group);
            return;
        }
        waits.watchers.entry(group).and_modify(|watcher| watcher.has_list = true);
        drop(waits);

        list.push(entry(ear.as_raw_fd()));
        let limit = if list.len() == 1 { KEEP_ALIVE } else { -1 };
        // SAFETY: the pointer and length are those of `list`.
        has_idled = unsafe { libc::poll(list.as_mut_ptr(), list.len() as _, limit) } == 0;
        if list.pop().is_some_and(|bell| bell.revents != 0) {
            let _rings = ear.read(&mut [0; 8]);
        }

        let (mut waits, mut woken) = (lock(), Vec::new());
        waits.watchers.entry(group).and_modify(|watcher| watcher.has_list = false);
        for ready in list.iter().filter(|entry| entry.revents != 0) {
            woken.extend(waits.wakers.extract_if(keys(ready.fd, ready.fd), |_, _| true));
        }
        drop(waits);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
