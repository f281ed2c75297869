//! Keeps a call that is waiting from going on with whatever file gets its descriptor's number next.
//!
//! The kernel holds a file for the length of a call. A hook holds only a number, so it takes a
//! lease on that when it first waits, and `close` revokes the lease before the number is free.
//! Nothing is recorded about a descriptor that no call is waiting on.

#![forbid(unsafe_code)]

use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;
use std::{io, process};

use fiber_bridge::interpose;
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::hook::{aside, fail};

/// The number of leases, by descriptor modulo the length. It spares `close` any lock.
static COUNTS: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; _];
/// The leases, by descriptor modulo the length.
static SHARDS: [Mutex<Vec<Arc<Record>>>; 256] = [const { Mutex::new(Vec::new()) }; _];
/// The process that has taken the leases. A child has a copy of them, or with `vfork` the same.
static HOLDER: AtomicU32 = AtomicU32::new(0);

/// How long `close` waits for a call on the descriptor. One that takes longer is blocked in the kernel,
/// which holds its file: an `accept` is, if another process has taken its connection.
const LONGEST_CALL: Duration = Duration::from_secs(1);

struct Record {
    fd: RawFd,
    is_revoked: AtomicBool,
    waker: AtomicWaker,
    /// It is held during a call on the descriptor.
    in_call: Mutex<()>,
}

pub(crate) struct Lease(Arc<Record>);

impl Lease {
    pub(crate) fn take(fd: RawFd) -> Lease {
        // Once for each carrier, since asking is a system call.
        thread_local!(static NOTED: () = HOLDER.store(process::id(), SeqCst));
        NOTED.with(|()| {});

        let record = Arc::new(Record {
            fd,
            is_revoked: false.into(),
            waker: AtomicWaker::new(),
            in_call: Mutex::new(()),
        });
        shard(fd).lock().push(record.clone());
        count(fd).fetch_add(1, SeqCst);
        Lease(record)
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.0.fd
    }

    /// Makes a call on the descriptor, which stays open meanwhile. The call should not wait.
    pub(crate) fn hold<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _in_call = self.0.in_call.lock();
        if self.is_revoked() { fail(libc::EBADF) } else { call() }
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.0.is_revoked.load(SeqCst)
    }

    /// Leaves `waker` for the revocation, and says whether that has happened already.
    pub(crate) fn watch(&self, waker: &Waker) -> bool {
        self.0.waker.register(waker);
        self.is_revoked()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        count(self.fd()).fetch_sub(1, SeqCst);
        shard(self.fd()).lock().retain(|record| !Arc::ptr_eq(record, &self.0));
    }
}

#[inline]
pub(crate) fn exists(fd: RawFd) -> bool {
    count(fd).load(SeqCst) > 0
}

/// Fails the calls that wait on descriptors that are about to be closed. A signal handler cannot,
/// since it may have interrupted the holder of one of the locks.
#[cold]
pub(crate) fn revoke(fds: RangeInclusive<RawFd>) {
    if interpose::critical_depth() > 0 || HOLDER.load(SeqCst) != process::id() {
        return;
    }
    aside(|| revoke_leases(fds));
}

fn revoke_leases(fds: RangeInclusive<RawFd>) {
    let mut records = Vec::new();
    for shard in fds.clone().take(SHARDS.len()).map(shard) {
        records.extend(shard.lock().iter().filter(|record| fds.contains(&record.fd)).cloned());
    }
    for record in records {
        record.is_revoked.store(true, SeqCst);
        record.waker.wake();
        drop(record.in_call.try_lock_for(LONGEST_CALL));
    }
}

fn count(fd: RawFd) -> &'static AtomicU32 {
    &COUNTS[fd as usize % COUNTS.len()]
}

fn shard(fd: RawFd) -> &'static Mutex<Vec<Arc<Record>>> {
    &SHARDS[fd as usize % SHARDS.len()]
}
