//! Keeps the calls on one file in order, including those that nobody waits for any more.
//!
//! Each call takes a [`Turn`] and gives it to its job on the pool. No future holds one across a
//! wait, so one that is dropped or forgotten holds up nothing.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fs, mem};

use crate::context::budget;
use crate::sys::lock::Mutex;

/// What a job leaves for a later call.
#[derive(Default)]
struct Leftovers {
    /// What a read gave, and no caller has taken. No bytes mean the end of the file.
    read: Option<io::Result<VecDeque<u8>>>,
    /// Why a write failed after it had been accepted.
    write_error: Option<io::Error>,
}

#[derive(Default)]
pub(super) struct Turns(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    taken: bool,
    leftovers: Leftovers,
    waiters: Vec<Waker>,
}

/// The right to use a file.
pub(super) struct Turn {
    // First, so that the next caller may find itself the file's only owner.
    pub(super) file: Arc<fs::File>,
    claim: Claim,
}

struct Claim {
    turns: Arc<Turns>,
    leftovers: Leftovers,
}

impl Turns {
    pub(super) fn poll_take(
        self: &Arc<Self>,
        file: &Arc<fs::File>,
        cx: &mut Context<'_>,
    ) -> Poll<Turn> {
        ready!(budget::spend(cx));
        let mut queue = self.0.lock();
        if mem::replace(&mut queue.taken, true) {
            if !queue.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
                queue.waiters.push(cx.waker().clone());
            }
            return Poll::Pending;
        }
        let claim = Claim { turns: self.clone(), leftovers: mem::take(&mut queue.leftovers) };
        Poll::Ready(Turn { file: file.clone(), claim })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let free =
            Queue { taken: false, leftovers: mem::take(&mut self.leftovers), waiters: Vec::new() };
        let queue = mem::replace(&mut *self.turns.0.lock(), free);
        queue.waiters.into_iter().for_each(Waker::wake);
    }
}

impl Turn {
    /// Reads up to `len` bytes for [`take_read`](Self::take_read). It blocks.
    pub(super) fn read(mut self, len: usize) {
        let mut bytes = vec![0; len];
        let read = (&*self.file).read(&mut bytes).map(|count| bytes.truncate(count));
        self.claim.leftovers.read = Some(read.map(|()| bytes.into()));
    }

    /// Hands out what the last read gave, if anything is left of it.
    pub(super) fn take_read(&mut self, buf: &mut [u8]) -> Option<io::Result<usize>> {
        let read = &mut self.claim.leftovers.read;
        Some(read.take()?.and_then(|mut bytes| {
            let count = bytes.read(buf);
            *read = (!bytes.is_empty()).then_some(Ok(bytes));
            count
        }))
    }

    /// Writes all of `bytes`, and leaves a failure for [`check_writes`](Self::check_writes). It blocks.
    pub(super) fn write(mut self, bytes: &[u8]) {
        let written = self.unread().and_then(|()| (&*self.file).write_all(bytes));
        self.claim.leftovers.write_error = written.err();
    }

    /// This moves no data, and so needs no trip to the pool.
    pub(super) fn seek(mut self, position: SeekFrom) -> io::Result<u64> {
        self.unread()?;
        (&*self.file).seek(position)
    }

    /// Moves the file's position back over what has been read and not taken.
    pub(super) fn unread(&mut self) -> io::Result<()> {
        let read = &mut self.claim.leftovers.read;
        if let Some(Ok(bytes)) = read {
            match (&*self.file).seek(SeekFrom::Current(-(bytes.len() as i64))) {
                // What a pipe or a terminal has given stays to be read.
                Err(error) if error.kind() == io::ErrorKind::NotSeekable => return Ok(()),
                position => position?,
            };
        }
        *read = None;
        Ok(())
    }

    /// Reports a write that has failed since the last call.
    pub(super) fn check_writes(&mut self) -> io::Result<()> {
        self.claim.leftovers.write_error.take().map_or(Ok(()), Err)
    }
}
