//! This keeps the wait for the disk out of a read.
//!
//! A read always happens in the caller, as std's own call, and so is as whole and as atomic as that.
//! It only waits first until its bytes are in the page cache. If they are not, a job on the pool
//! reads them at their offset and throws them away. That job changes nothing, so nothing is lost if
//! the caller gives up on it.

use std::fs;
use std::io::{self, ErrorKind, IoSliceMut, Read, Seek};
use std::mem;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use crate::context::Cancelled;
use crate::io::{offload, start_on_pool};
use crate::sys::lock::Mutex;
use crate::sys::{self, file::Backing};

/// How far apart the cache is probed, and the least that is fetched. It is the kernel's usual
/// read-ahead, in which steps the cache fills.
const WINDOW: u64 = 128 << 10;
/// The smallest page of any processor.
const PAGE: usize = 4096;

/// What the page cache says of a range.
#[derive(PartialEq, Eq)]
enum Probe {
    Cached,
    /// Or else the file system cannot say.
    Missing,
    /// Reads fail, or pass the cache by as they do with `O_DIRECT`.
    Refused,
}

fn probe(file: &fs::File, start: u64, len: usize) -> Probe {
    let last = start.saturating_add(len.saturating_sub(1) as u64);
    let spans_pages = start / PAGE as u64 != last / PAGE as u64;
    for offset in (start..=last).step_by(WINDOW as usize).chain(spans_pages.then_some(last)) {
        let Ok(offset) = i64::try_from(offset) else { return Probe::Refused };
        match sys::file::try_read(file.as_fd(), &mut [IoSliceMut::new(&mut [0])], Some(offset)) {
            Ok(0) => break,
            Ok(_) => {}
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Unsupported) =>
            {
                return Probe::Missing;
            }
            Err(_) => return Probe::Refused,
        }
    }
    Probe::Cached
}

/// The fetches for one file, of which one runs at a time.
#[derive(Default)]
pub(super) struct Fetcher {
    /// The first fetch finds it out.
    backing: OnceLock<Backing>,
    state: Mutex<State>,
    /// How many bytes from the file's position on were seen in the cache, and need no other probe.
    ahead: AtomicUsize,
    /// Whether there has been a read since the last seek. Only then is it worth looking ahead.
    is_sequential: AtomicBool,
}

#[derive(Default)]
struct State {
    /// What the last fetch was for, from the position of the last read on. It counts as cached.
    fetched: Range<u64>,
    /// There are some exactly while a fetch is under way.
    waiters: Vec<Waker>,
}

impl Fetcher {
    pub(super) fn backing(&self) -> Backing {
        self.backing.get().copied().unwrap_or(Backing::Disk)
    }

    /// Notes that the file's position has jumped.
    pub(super) fn forget_position(&self) {
        self.ahead.store(0, Relaxed);
        self.is_sequential.store(false, Relaxed);
    }

    /// It blocks.
    fn find_backing(&self, file: &fs::File) -> Backing {
        *self.backing.get_or_init(|| match file.metadata() {
            Ok(metadata) if metadata.is_file() => sys::file::backing(file.as_fd()),
            _ => Backing::Disk,
        })
    }

    /// A read at an offset changes nothing, so the pool can make it in the caller's place.
    pub(super) async fn read_at(
        self: &Arc<Self>,
        file: &Arc<fs::File>,
        buf: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        if self.backing() != Backing::Disk || probe(file, offset, buf.len()) == Probe::Cached {
            return file.read_at(buf, offset);
        }
        let (fetcher, file) = (self.clone(), Arc::downgrade(file));
        let (len, misalignment) = (buf.len(), buf.as_ptr().addr() % PAGE);
        let (bytes, filled) = offload(move || {
            let file = file.upgrade().ok_or(Cancelled)?;
            fetcher.find_backing(&file);
            // `O_DIRECT` goes by the buffer's alignment, so this one gets the caller's.
            let mut bytes = vec![0; len + PAGE];
            let start = (PAGE + misalignment - bytes.as_ptr().addr() % PAGE) % PAGE;
            let count = file.read_at(&mut bytes[start..start + len], offset)?;
            Ok((bytes, start..start + count))
        })
        .await?;
        (&bytes[filled]).read(buf)
    }

    /// Waits until `len` bytes at the file's position can be read without the disk.
    pub(super) fn poll_cached(
        self: &Arc<Self>,
        file: &Arc<fs::File>,
        len: usize,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if len == 0 || self.backing() != Backing::Disk {
            return Poll::Ready(());
        }
        if self.ahead.fetch_update(Relaxed, Relaxed, |ahead| ahead.checked_sub(len)).is_ok() {
            return Poll::Ready(());
        }
        // The read itself reports whatever is wrong with the file.
        let Ok(start) = (&**file).stream_position() else { return Poll::Ready(()) };
        let is_ahead = self.is_sequential.swap(true, Relaxed)
            && len < WINDOW as usize
            && probe(file, start, WINDOW as usize) == Probe::Cached;
        self.ahead.store(if is_ahead { WINDOW as usize - len } else { 0 }, Relaxed);
        if is_ahead || probe(file, start, len) != Probe::Missing {
            return Poll::Ready(());
        }

        let (end, mut state) = (start.saturating_add(len as u64), self.state.lock());
        if state.fetched.start <= start && end <= state.fetched.end {
            state.fetched.start = start;
            return Poll::Ready(());
        }
        let is_under_way = !state.waiters.is_empty();
        if !state.waiters.last().is_some_and(|last| last.will_wake(cx.waker())) {
            state.waiters.push(cx.waker().clone());
        }
        drop(state);
        if !is_under_way {
            let range = start..end.max(start.saturating_add(WINDOW));
            let fetch = Fetch { fetcher: self.clone(), file: Arc::downgrade(file), range };
            let _detached = start_on_pool(move || fetch.run());
        }
        Poll::Pending
    }
}

/// Dropping it lets the readers go on, so that they wait for the disk themselves if the pool can
/// have no thread.
struct Fetch {
    fetcher: Arc<Fetcher>,
    /// A file that is dropped is closed without waiting for the rest of the fetch.
    file: Weak<fs::File>,
    range: Range<u64>,
}

impl Fetch {
    fn run(self) {
        let backing = self.file.upgrade().map(|file| self.fetcher.find_backing(&file));
        if backing != Some(Backing::Disk) {
            return;
        }
        let mut scratch = vec![0; WINDOW as usize];
        for offset in self.range.clone().step_by(scratch.len()) {
            let read = self.file.upgrade().map(|file| file.read_at(&mut scratch, offset));
            if !matches!(read, Some(Ok(1..))) {
                break;
            }
        }
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let done = State { fetched: self.range.clone(), waiters: Vec::new() };
        let waiters = mem::replace(&mut *self.fetcher.state.lock(), done).waiters;
        waiters.into_iter().for_each(Waker::wake);
    }
}
