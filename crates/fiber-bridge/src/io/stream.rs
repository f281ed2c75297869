//! Reads and writes of pipes, terminals and devices give `WouldBlock` here, in place of waiting.
//!
//! Other processes may share the descriptor, so `O_NONBLOCK` is left as it is. Each call asks the
//! kernel not to wait. Where it has no such call, as for FIFOs and terminals, this asks whether the
//! descriptor is ready, and then moves no more than that promises.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::driver::Direction;
use crate::sys::{self, file::PIPE_PIECE};

/// What a terminal that has any room takes without waiting.
const TERMINAL_PIECE: usize = 1024;
/// How long a call waits for another that is using the same readiness. If that takes longer, another
/// process has been quicker, and the call is asleep in the kernel.
const CLAIM_WAIT: Duration = Duration::from_millis(100);

/// The inodes and directions whose readiness a call is using.
static CLAIMED: Mutex<BTreeSet<((u64, u64), usize)>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

#[derive(Clone, Copy)]
pub(crate) struct Stream {
    inode: (u64, u64),
    is_terminal: bool,
    /// The most that is written when it is ready.
    piece: usize,
}

impl Stream {
    pub(crate) fn new(file: &fs::File, metadata: &Metadata) -> Stream {
        let kind = metadata.file_type();
        let is_terminal = kind.is_char_device() && file.is_terminal();
        let piece = match is_terminal {
            true => TERMINAL_PIECE,
            false if kind.is_fifo() || kind.is_socket() => PIPE_PIECE,
            false => usize::MAX,
        };
        Stream { inode: (metadata.dev(), metadata.ino()), is_terminal, piece }
    }

    pub(crate) fn try_read(
        &self,
        mut file: &fs::File,
        bufs: &mut [IoSliceMut<'_>],
    ) -> io::Result<usize> {
        match sys::file::try_read(file.as_fd(), bufs, None) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            result => return result,
        }
        // No event comes when such a read's time is up.
        if self.is_terminal && sys::file::has_timed_reads(file.as_fd()) {
            return file.read_vectored(bufs);
        }
        self.if_ready(file, Direction::Read, move || file.read_vectored(bufs))
    }

    pub(crate) fn try_write(&self, mut file: &fs::File, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        match sys::file::try_write(file.as_fd(), bufs) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            result => return result,
        }
        let mut room = self.piece;
        let piece = bufs.iter().map(|buf| {
            let fitted = &buf[..buf.len().min(room)];
            room -= fitted.len();
            IoSlice::new(fitted)
        });
        let piece: Vec<_> = piece.collect();
        self.if_ready(file, Direction::Write, move || file.write_vectored(&piece))
    }

    /// Makes `call` if the file is ready, with no other job of this process coming between.
    fn if_ready(
        &self,
        file: &fs::File,
        direction: Direction,
        call: impl FnOnce() -> io::Result<usize>,
    ) -> io::Result<usize> {
        let key = (self.inode, direction as usize);
        let lock = || CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
        let waited =
            RELEASED.wait_timeout_while(lock(), CLAIM_WAIT, |claimed| claimed.contains(&key));
        waited.unwrap_or_else(PoisonError::into_inner).0.insert(key);
        scopeguard::defer! {
            lock().remove(&key);
            RELEASED.notify_all();
        }
        match sys::descriptor::events(file.as_fd(), direction.poll_events())? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => call(),
        }
    }
}
