//! Kernel threads. POSIX can neither bind one to a processor nor join it within a limit.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

pub(crate) use crate::sys::posix::thread::*;

#[derive(Clone, Copy)]
pub(crate) enum CpuSet {}

impl CpuSet {
    pub(crate) fn of(_cpus: &BTreeSet<usize>) -> io::Result<Result<CpuSet, usize>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux binds threads to processors"))
    }

    pub(crate) fn confine_this_thread(self) -> io::Result<()> {
        match self {}
    }
}

pub(crate) enum Joinable {
    Untouched(thread::JoinHandle<()>),
    /// Another thread is joining it, and hangs up when it has.
    Joining(Receiver<()>),
}

impl Joinable {
    pub(crate) fn join_within(self, limit: Duration) -> Result<(), Joinable> {
        let joined = match self {
            Joinable::Joining(joined) => joined,
            Joinable::Untouched(thread) => {
                let ((give, given), (joining, joined)) = (mpsc::channel(), mpsc::channel());
                let join = move || drop((given.recv().map(thread::JoinHandle::join), joining));
                // The thread follows the closure, which a failed start would drop.
                let _detached_or_refused = thread::Builder::new().spawn(join);
                give.send(thread).map_err(|refused| Joinable::Untouched(refused.0))?;
                joined
            }
        };
        match joined.recv_timeout(limit) {
            Err(RecvTimeoutError::Timeout) => Err(Joinable::Joining(joined)),
            _ => Ok(()),
        }
    }
}

impl From<thread::JoinHandle<()>> for Joinable {
    fn from(thread: thread::JoinHandle<()>) -> Joinable {
        Joinable::Untouched(thread)
    }
}
